//! The order of a plan's jobs, from the tables that they read and write.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use wildmatch::WildMatch;

/// What decides among jobs that could all start. A job with no phase or priority comes after those that have one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    phase: i64,
    priority: i64,
    /// Its place in the file.
    position: usize,
}

impl Rank {
    pub fn new(phase: Option<i64>, priority: Option<i64>, position: usize) -> Rank {
        Rank { phase: phase.unwrap_or(i64::MAX), priority: priority.unwrap_or(i64::MAX), position }
    }

    /// Whether only their places in the file set them apart.
    pub fn is_level_with(self, other: Rank) -> bool {
        (self.phase, self.priority) == (other.phase, other.priority)
    }

    pub fn phase(&self) -> Option<i64> {
        Some(self.phase).filter(|phase| *phase != i64::MAX)
    }
}

/// How far a job must have come for another to start.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Until {
    /// Its rows are there, with their unique and ETL indexes.
    Ready,
    Ended,
}

#[derive(Debug, Clone, Default)]
pub struct Node {
    /// Names that tell tables apart across databases. `*` and `?` are wildcards.
    pub reads: Vec<String>,
    pub writes: Vec<String>,
    pub rank: Rank,
    /// The nodes that it waits for.
    pub after: BTreeMap<usize, Until>,
}

impl Node {
    pub fn wait_for(&mut self, other: usize, until: Until) {
        self.after.entry(other).and_modify(|old| *old = until.max(*old)).or_insert(until);
    }
}

pub fn is_pattern(name: &str) -> bool {
    name.contains(['*', '?'])
}

/// Whether two names may mean the same table.
pub fn may_meet(a: &str, b: &str) -> bool {
    a == b || is_pattern(a) && WildMatch::new(a).matches(b) || is_pattern(b) && WildMatch::new(b).matches(a)
}

pub fn any_meet(some: &[String], others: &[String]) -> bool {
    some.iter().any(|one| others.iter().any(|other| may_meet(one, other)))
}

/// Makes a table's readers wait for its writers, and its writers take turns.
pub fn link_by_tables(nodes: &mut [Node]) {
    let mut users: BTreeMap<String, [BTreeSet<usize>; 2]> = BTreeMap::new();
    for (index, node) in nodes.iter().enumerate() {
        for (role, names) in [&node.reads, &node.writes].into_iter().enumerate() {
            names.iter().for_each(|name| users.entry(name.clone()).or_default()[role].extend([index]));
        }
    }
    let patterns: Vec<_> = users
        .iter()
        .filter(|(name, _)| is_pattern(name))
        .map(|(name, roles)| (WildMatch::new(name), roles.clone()))
        .collect();
    for (name, [readers, writers]) in &mut users {
        for (_, [more_readers, more_writers]) in patterns.iter().filter(|(pattern, _)| pattern.matches(name)) {
            readers.extend(more_readers);
            writers.extend(more_writers);
        }
    }
    for [readers, writers] in users.values() {
        for &reader in readers.difference(writers) {
            writers.iter().for_each(|&writer| nodes[reader].wait_for(writer, Until::Ready));
        }
    }
    // Writers keep the order that all else gives them. Otherwise, one that also reads the table comes last.
    let updates: BTreeSet<_> = users
        .values()
        .filter(|[_, writers]| writers.len() > 1)
        .flat_map(|[readers, writers]| readers.intersection(writers))
        .collect();
    let Ok(order) = sort_by(nodes, |index| (updates.contains(&index), nodes[index].rank)) else { return };
    let mut place = vec![0; nodes.len()];
    order.iter().enumerate().for_each(|(at, &index)| place[index] = at);
    for [_, writers] in users.values() {
        let mut writers = Vec::from_iter(writers.iter().copied());
        writers.sort_by_key(|&writer| place[writer]);
        writers.windows(2).for_each(|pair| nodes[pair[1]].wait_for(pair[0], Until::Ended));
    }
}

/// An order in which the nodes can start. `Err` is a cycle, in which each node waits for the next.
pub fn sort(nodes: &[Node]) -> Result<Vec<usize>, Vec<usize>> {
    sort_by(nodes, |index| nodes[index].rank)
}

fn sort_by<K: Ord>(nodes: &[Node], key: impl Fn(usize) -> K) -> Result<Vec<usize>, Vec<usize>> {
    let (mut waiting, successors): (Vec<_>, _) =
        (nodes.iter().map(|node| node.after.len()).collect(), successors(nodes));
    let mut free: BinaryHeap<_> =
        (0..nodes.len()).filter(|&index| waiting[index] == 0).map(|index| Reverse((key(index), index))).collect();
    let mut order = Vec::new();
    while let Some(Reverse((_, index))) = free.pop() {
        order.push(index);
        for &(next, _) in &successors[index] {
            waiting[next] -= 1;
            free.extend((waiting[next] == 0).then(|| Reverse((key(next), next))));
        }
    }
    let Some(mut stuck) = (0..nodes.len()).find(|&index| waiting[index] > 0) else { return Ok(order) };
    let mut path = Vec::new();
    while !path.contains(&stuck) {
        path.push(stuck);
        stuck =
            *nodes[stuck].after.keys().find(|&&before| waiting[before] > 0).expect("it waits for a node that is stuck");
    }
    Err(path.into_iter().skip_while(|index| *index != stuck).chain([stuck]).collect())
}

/// For each node, those that wait for it.
pub fn successors(nodes: &[Node]) -> Vec<Vec<(usize, Until)>> {
    let mut successors = vec![Vec::new(); nodes.len()];
    for (index, node) in nodes.iter().enumerate() {
        node.after.iter().for_each(|(&before, &until)| successors[before].push((index, until)));
    }
    successors
}

/// The numbers below `count`, grouped so that each pair is in one group.
pub fn connected(count: usize, pairs: &[(usize, usize)]) -> Vec<Vec<usize>> {
    let mut groups: Vec<_> = (0..count).map(|index| vec![index]).collect();
    let mut group_of: Vec<_> = (0..count).collect();
    for &(a, b) in pairs {
        let (kept, joining) = (group_of[a].min(group_of[b]), group_of[a].max(group_of[b]));
        let members = std::mem::take(&mut groups[joining]);
        members.iter().for_each(|&member| group_of[member] = kept);
        groups[kept].extend(members);
    }
    groups.retain(|group| !group.is_empty());
    groups
}

#[cfg(test)]
mod tests {
    use super::*;

    fn order(tables: &[(&str, &str)]) -> Result<Vec<usize>, Vec<usize>> {
        let names = |names: &str| names.split_whitespace().map(str::to_owned).collect();
        let node = |(position, (reads, writes)): (usize, &(&str, &str))| Node {
            reads: names(reads),
            writes: names(writes),
            rank: Rank::new(None, None, position),
            ..Node::default()
        };
        let mut nodes: Vec<_> = tables.iter().enumerate().map(node).collect();
        link_by_tables(&mut nodes);
        sort(&nodes)
    }

    #[test]
    fn readers_follow_updaters_which_follow_writers() {
        assert_eq!(
            order(&[("dim_*", "total"), ("dim_a", "dim_a"), ("", "dim_a"), ("", "other")]),
            Ok(vec![2, 1, 0, 3])
        );
        assert_eq!(order(&[("b", "log"), ("", "b log")]), Ok(vec![1, 0]));
        assert_eq!(order(&[("a", ""), ("c", "a"), ("a", "b"), ("b", "c")]), Err(vec![1, 3, 2, 1]));
    }
}
