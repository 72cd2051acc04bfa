//! From the file to a plan's jobs: expanding globs, choosing tasks, and finding their order.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::databases::{Databases, canonical};
use super::task::{Task, fixed_scope, parse_table, table_key};
use crate::config::{self, Config, Group, Usage};
use crate::db::postgres::{Catalog, ForeignKey};
use crate::model::{Error, Result, Selector, TableName, did_you_mean};
use crate::policy::order::{self, Node, Until};

/// A plan that is ready to run.
pub struct Plan<'p> {
    /// In the order that they may start.
    pub tasks: Vec<Task<'p>>,
    /// Each job's tasks, which are several if they publish together. Jobs are in that order too.
    pub jobs: Vec<Vec<usize>>,
    /// One for each job.
    pub nodes: Vec<Node>,
    pub gates: Vec<Gate<'p>>,
}

/// A group whose drivers decide whether any member runs.
pub struct Gate<'p> {
    pub group: &'p str,
    pub members: Vec<usize>,
    pub drivers: Vec<usize>,
}

/// Every active task of the project, with the parameters of one plan.
pub struct Assembly<'d, 'p> {
    databases: &'d Databases<'p>,
    config: &'p Config,
    catalogs: HashMap<&'p str, Catalog>,
    pub tasks: Vec<Task<'p>>,
    by_name: HashMap<String, Vec<usize>>,
}

impl<'d, 'p> Assembly<'d, 'p> {
    pub fn new(databases: &'d Databases<'p>, plan: &'p config::Plan) -> Result<Self> {
        let config = &databases.project.config;
        let mut assembly =
            Assembly { databases, config, catalogs: HashMap::new(), tasks: Vec::new(), by_name: HashMap::new() };
        let mut entries: Vec<_> = config.tasks.iter().filter(|(_, task)| task.active != Some(false)).collect();
        entries.sort_by_cached_key(|(name, _)| config.line(&["tasks", name]));
        let mut from_globs = Vec::new();
        for (entry, written) in entries {
            from_globs.extend(assembly.add(plan, entry, written)?);
        }
        // A glob leaves a table to the task that names it.
        let named: HashSet<_> =
            assembly.tasks.iter().filter(|task| task.written.is_copy()).map(|task| task.writes[0].clone()).collect();
        assembly.tasks.extend(from_globs.into_iter().filter(|task| !named.contains(&task.writes[0])));
        assembly.tasks.sort_by_cached_key(|task| config.line(&["tasks", task.entry]));
        assembly.by_name.extend(config.tasks.keys().map(|entry| (entry.clone(), Vec::new())));
        for (index, task) in assembly.tasks.iter().enumerate() {
            let names = BTreeSet::from([task.entry, &task.name]);
            names.into_iter().for_each(|name| assembly.by_name.entry(name.to_owned()).or_default().push(index));
        }
        assembly.check_filters().map(|()| assembly)
    }

    fn catalog(&mut self, connection: &'p str) -> Result<&mut Catalog> {
        if !self.catalogs.contains_key(connection) {
            self.catalogs.insert(connection, self.databases.catalog(connection)?);
        }
        Ok(self.catalogs.get_mut(connection).expect("it was just added"))
    }

    /// Adds an entry's tasks, and returns those that come from its globs.
    fn add(&mut self, plan: &'p config::Plan, entry: &'p str, written: &'p config::Task) -> Result<Vec<Task<'p>>> {
        let (config, path) = (self.config, ["tasks", entry, "copy"]);
        if !written.is_copy() {
            self.tasks.push(Task::new(config, plan, entry, entry.to_owned(), None)?);
            return Ok(Vec::new());
        }
        let (scope, mut exact, mut globs) = (fixed_scope(config, plan, written), Vec::new(), Vec::new());
        for typed in &written.copy {
            let mut usage = Usage::default();
            scope.survey(typed, &mut usage).map_err(config.at(&path))?;
            if !usage.is_fixed() {
                exact.push(Err(&typed[..]));
                continue;
            }
            let filled = scope.name(typed).map_err(config.at(&path))?;
            match filled.parse::<Selector>().map_err(config.at(&path))?.guess() {
                None => globs.push(filled),
                // Only the source knows a bare name's schema. But the table may be one that an earlier task creates.
                Some(guess) if !filled.split('=').next().is_some_and(|from| from.contains('.')) => {
                    exact.push(Ok(self
                        .catalog(written.source())?
                        .tables(&[filled])
                        .ok()
                        .and_then(|mut found| found.pop())
                        .unwrap_or(guess)));
                }
                Some(table) => exact.push(Ok(table)),
            }
        }
        let matched = if globs.is_empty() {
            Vec::new()
        } else {
            self.catalog(written.source())?.tables(&globs).map_err(config.at(&path))?
        };
        let bare_names: Vec<_> =
            exact.iter().flatten().chain(&matched).map(|(_, target)| target.name.clone()).collect();
        let is_alone = written.copy.len() == 1 && globs.is_empty();
        let task = |copies: Result<(TableName, crate::model::TargetName), &str>| {
            let name = match &copies {
                _ if is_alone => entry.to_owned(),
                Ok((_, target)) if bare_names.iter().filter(|name| **name == target.name).count() == 1 => {
                    format!("{entry}.{}", target.name)
                }
                Ok((_, target)) => format!("{entry}.{target}"),
                Err(typed) => format!("{entry}.{typed}"),
            };
            Task::new(config, plan, entry, name, Some(copies))
        };
        self.tasks.extend(exact.into_iter().map(task).collect::<Result<Vec<_>>>()?);
        matched.into_iter().map(|table| task(Ok(table))).collect()
    }

    /// A filter on decant's process ids finds only the rows that decant's own tasks have stamped.
    fn check_filters(&self) -> Result<()> {
        for task in self.tasks.iter().filter(|task| task.filters_by_process_id) {
            if !self
                .tasks
                .iter()
                .flat_map(|other| &other.stamps)
                .any(|written| order::may_meet(written, &task.reads[0]))
            {
                let problem = format!(
                    "the task {} filters on @DAC_LAST_PROCESS_ID, but no task writes {} with \
                     @DAC_CURRENT_PROCESS_ID, so its rows don't carry this project's process ids and would be lost",
                    task.name, task.reads[0]
                );
                let hint = "name the column with watermark = \"COLUMN\", or list the table in the writes of the task that stamps it";
                return Err(self.config.at(&["tasks", task.entry, "incremental_filter"])(
                    Error::usage(problem).with_hint(hint),
                ));
            }
        }
        Ok(())
    }

    /// The tasks that these names of tasks and groups mean.
    pub fn find(&self, names: &[String]) -> Result<Vec<usize>> {
        let task = |name: &String| {
            let unknown = || {
                Error::usage(format!("there is no task named {name}"))
                    .with_optional_hint(did_you_mean(name, self.by_name.keys().chain(self.config.groups.keys())))
            };
            self.by_name.get(name).cloned().ok_or_else(unknown)
        };
        let members = |name| self.config.groups.get(name).map_or(std::slice::from_ref(name), |group| &group.tasks);
        Ok(names.iter().flat_map(members).map(task).collect::<Result<Vec<_>>>()?.concat())
    }

    /// Those of a source's catalog, and those that the file declares.
    pub fn foreign_keys(&mut self, connection: &'p str) -> Result<Vec<ForeignKey>> {
        let (config, mut keys) = (self.config, self.catalog(connection)?.foreign_keys()?);
        for (declared, number) in config.foreign_keys.iter().zip(1u32..) {
            let [table, references] = [&declared.table, &declared.references]
                .map(|typed| parse_table(typed).map_err(config.at(&["foreign_keys", &number.to_string()])));
            keys.push(ForeignKey { table: table?.0, references: references?.0, columns: declared.columns.clone() });
        }
        Ok(keys)
    }

    /// The tasks that copy `fact` and all that its foreign keys lead to, and the tasks that feed those.
    fn star(&mut self, fact: &str) -> Result<BTreeSet<usize>> {
        let config = self.config;
        let copies = |task: &Task, source: &str, table: &str| {
            task.written.is_copy() && task.reads[0] == table_key(config, source, table)
        };
        let center = self.tasks.iter().find(|task| copies(task, task.written.source(), fact));
        let source =
            center.ok_or_else(|| Error::usage(format!("no task copies the fact table {fact}")))?.written.source();
        let (keys, mut tables) = (self.foreign_keys(source)?, vec![parse_table(fact)?.0]);
        let mut next = 0;
        while let Some(table) = tables.get(next).cloned() {
            let referred: Vec<_> = keys
                .iter()
                .filter(|key| key.table == table && !tables.contains(&key.references))
                .map(|key| key.references.clone())
                .collect();
            tables.extend(referred);
            next += 1;
        }
        let is_in_star =
            |index: &usize| tables.iter().any(|table| copies(&self.tasks[*index], source, &table.to_string()));
        let (mut wanted, mut star): (Vec<_>, _) = ((0..self.tasks.len()).filter(is_in_star).collect(), BTreeSet::new());
        while let Some(index) = wanted.pop() {
            if star.insert(index) {
                let feeds = |other: &usize| order::any_meet(&self.tasks[*other].writes, &self.tasks[index].reads);
                wanted.extend((0..self.tasks.len()).filter(feeds).chain(self.find(&self.tasks[index].written.after)?));
            }
        }
        Ok(star)
    }

    pub fn choose(&mut self, name: &str) -> Result<BTreeSet<usize>> {
        let (config, plan) = (self.config, self.config.plan(name)?);
        if plan.tasks.is_empty() && plan.subject_areas.is_empty() {
            return Ok((0..self.tasks.len()).collect());
        }
        let mut chosen = BTreeSet::from_iter(self.find(&plan.tasks).map_err(config.at(&["plans", name, "tasks"]))?);
        for name in &plan.subject_areas {
            let area = &config.subject_areas[name];
            chosen.extend(self.find(&area.tasks).map_err(config.at(&["subject_areas", name, "tasks"]))?);
            for fact in &area.fact {
                chosen.extend(self.star(fact).map_err(config.at(&["subject_areas", name, "fact"]))?);
            }
        }
        // Part of a group can't be published together with the rest, nor be judged without its drivers.
        for (_, group, members, drivers) in self.groups()? {
            if members.iter().any(|member| chosen.contains(member)) {
                chosen.extend(if group.together { members } else { drivers });
            }
        }
        Ok(chosen)
    }

    /// Each with its name, its members and its drivers.
    #[allow(clippy::type_complexity, reason = "it is taken apart at once")]
    fn groups(&self) -> Result<Vec<(&'p str, &'p Group, Vec<usize>, Vec<usize>)>> {
        let each = self.config.groups.iter().map(|(name, group)| {
            let find = |names, key| self.find(names).map_err(self.config.at(&["groups", name, key]));
            let (members, drivers) = (find(&group.tasks, "tasks")?, find(&group.drivers, "drivers")?);
            match drivers
                .iter()
                .find(|&driver| !members.contains(driver) || self.tasks[*driver].written.heuristics.task.is_none())
            {
                Some(&driver) => {
                    let problem = format!(
                        "the driver {} must be one of the group's tasks, and have a task heuristic",
                        self.tasks[driver].name
                    );
                    Err(self.config.at(&["groups", name, "drivers"])(Error::usage(problem)))
                }
                None => Ok((&name[..], group, members, drivers)),
            }
        });
        each.collect()
    }

    /// A driver that counts what another member writes would never see a change, once the group is skipped.
    fn check_drivers(&self, Gate { group, members, drivers }: &Gate) -> Result<()> {
        for (driver, member) in drivers.iter().flat_map(|driver| members.iter().map(move |member| (driver, member))) {
            let (reader, writer) = (&self.tasks[*driver], &self.tasks[*member]);
            if driver != member && order::any_meet(&reader.reads, &writer.writes) {
                let problem = format!(
                    "the driver {} reads what {} writes, so the group would never run again once skipped",
                    reader.name, writer.name
                );
                let error = Error::usage(problem).with_hint(format!("make {} the driver", writer.name));
                return Err(self.config.at(&["groups", group, "drivers"])(error));
            }
        }
        Ok(())
    }

    /// Pairs of chosen tasks that publish in one step.
    fn together(&self, chosen: &BTreeSet<usize>) -> Result<Vec<(usize, usize)>> {
        let (config, mut pairs) = (self.config, Vec::new());
        let ends =
            |task: &Task<'p>| (canonical(config, task.written.source()), canonical(config, task.written.target()));
        let may_join = |task: &Task| task.written.is_copy() && task.written.repeat.is_none();
        let of_groups = self
            .groups()?
            .into_iter()
            .filter(|(_, group, ..)| group.together)
            .map(|(name, _, members, _)| (["groups", name, "together"], members));
        let of_globs = config.tasks.keys().map(|entry| (["tasks", entry, "together"], self.by_name[entry].clone()));
        for (path, members) in of_groups
            .chain(of_globs.filter(|(_, members)| members.len() > 1 && self.tasks[members[0]].options.together))
        {
            if let Some(&odd) = members.iter().find(|&&member| {
                !may_join(&self.tasks[member]) || ends(&self.tasks[member]) != ends(&self.tasks[members[0]])
            }) {
                let problem = format!(
                    "{} can't publish together with the others: that takes copies between the same two databases, with no loop",
                    self.tasks[odd].name
                );
                return Err(config.at(&path)(Error::usage(problem)));
            }
            let members: Vec<_> = members.into_iter().filter(|member| chosen.contains(member)).collect();
            pairs.extend(members.windows(2).map(|pair| (pair[0], pair[1])));
        }
        // So do tables that the target's foreign keys join.
        let copies: Vec<_> = chosen
            .iter()
            .copied()
            .filter(|&index| may_join(&self.tasks[index]) && self.tasks[index].table.is_some())
            .collect();
        for between in copies.iter().map(|&index| ends(&self.tasks[index])).collect::<BTreeSet<_>>() {
            let (indexes, tables): (Vec<_>, Vec<_>) = copies
                .iter()
                .filter(|&&index| ends(&self.tasks[index]) == between)
                .filter_map(|&index| Some((index, &self.tasks[index].table.as_ref()?.1)))
                .unzip();
            if self.databases.store(between.1)?.postgres().is_some() {
                pairs.extend(
                    self.databases
                        .on(between.1, |console| console.joined(&tables))?
                        .into_iter()
                        .map(|(a, b)| (indexes[a], indexes[b])),
                );
            }
        }
        Ok(pairs)
    }

    pub fn into_plan(mut self, name: &str) -> Result<Plan<'p>> {
        let (config, chosen) = (self.config, self.choose(name)?);
        let mut jobs = order::connected(self.tasks.len(), &self.together(&chosen)?);
        jobs.retain(|job| chosen.contains(&job[0]));
        let job_of: HashMap<_, _> =
            jobs.iter().enumerate().flat_map(|(job, tasks)| tasks.iter().map(move |&task| (task, job))).collect();
        let node = |job: &Vec<usize>| Node {
            reads: job.iter().flat_map(|&task| self.tasks[task].reads.clone()).collect(),
            writes: job.iter().flat_map(|&task| self.tasks[task].writes.clone()).collect(),
            rank: job.iter().map(|&task| self.tasks[task].rank).min().unwrap_or_default(),
            after: Default::default(),
        };
        let mut nodes: Vec<_> = jobs.iter().map(node).collect();
        let mut link = |task: usize, before: usize, until| {
            if let (Some(&job), Some(&earlier)) = (job_of.get(&task), job_of.get(&before))
                && (job != earlier || task == before)
            {
                nodes[job].wait_for(earlier, until);
            }
        };
        for (index, task) in self.tasks.iter().enumerate() {
            let after = self.find(&task.written.after).map_err(config.at(&["tasks", task.entry, "after"]))?;
            after.into_iter().for_each(|before| link(index, before, Until::Ready));
        }
        let mut gates = Vec::new();
        for (group, written, mut members, drivers) in self.groups()? {
            members.retain(|member| chosen.contains(member));
            members
                .windows(2)
                .filter(|_| written.parallel == Some(false))
                .for_each(|pair| link(pair[1], pair[0], Until::Ended));
            gates.extend((!drivers.is_empty() && !members.is_empty()).then_some(Gate { group, members, drivers }));
        }
        for gate in &gates {
            self.check_drivers(gate)?;
            gate.members.iter().for_each(|&member| self.tasks[member].remembers = true);
        }
        order::link_by_tables(&mut nodes);

        // Whichever member starts first judges the drivers, so all wait for what the drivers wait for.
        for Gate { members, drivers, .. } in &gates {
            let inside: HashSet<_> = members.iter().map(|member| job_of[member]).collect();
            let before: Vec<_> = drivers
                .iter()
                .flat_map(|driver| nodes[job_of[driver]].after.clone())
                .filter(|(job, _)| !inside.contains(job))
                .collect();
            inside
                .iter()
                .for_each(|&job| before.iter().for_each(|&(earlier, until)| nodes[job].wait_for(earlier, until)));
        }
        let sorted = order::sort(&nodes).map_err(|cycle| {
            let names: Vec<_> = cycle.iter().map(|&job| &self.tasks[jobs[job][0]].name[..]).collect();
            let error = Error::usage(format!("the tasks wait for each other in a cycle: {}", names.join(" -> ")));
            config.at(&["tasks", self.tasks[jobs[cycle[0]][0]].entry])(
                error.with_hint("each waits for the next; look at their reads, writes and after"),
            )
        })?;
        Ok(renumber(self.tasks, &jobs, &nodes, gates, &sorted))
    }
}

/// The plan, with its jobs and tasks numbered in the `sorted` order.
fn renumber<'p>(
    tasks: Vec<Task<'p>>,
    jobs: &[Vec<usize>],
    nodes: &[Node],
    mut gates: Vec<Gate<'p>>,
    sorted: &[usize],
) -> Plan<'p> {
    let places =
        |order: &[usize]| order.iter().enumerate().map(|(place, &old)| (old, place)).collect::<HashMap<_, _>>();
    let (job_place, task_place) =
        (places(sorted), places(&sorted.iter().flat_map(|&job| jobs[job].clone()).collect::<Vec<_>>()));
    let mut tasks: Vec<_> =
        tasks.into_iter().enumerate().filter_map(|(old, task)| Some((task_place.get(&old)?, task))).collect();
    tasks.sort_by_key(|(place, _)| *place);
    gates
        .iter_mut()
        .flat_map(|gate| gate.members.iter_mut().chain(&mut gate.drivers))
        .for_each(|task| *task = task_place[task]);
    let node = |old: &Node| Node {
        after: old.after.iter().map(|(job, until)| (job_place[job], *until)).collect(),
        ..old.clone()
    };
    Plan {
        tasks: tasks.into_iter().map(|(_, task)| task).collect(),
        jobs: sorted.iter().map(|&job| jobs[job].iter().map(|task| task_place[task]).collect()).collect(),
        nodes: sorted.iter().map(|&job| node(&nodes[job])).collect(),
        gates,
    }
}

impl<'p> Plan<'p> {
    pub fn assemble(databases: &Databases<'p>, name: &str) -> Result<Plan<'p>> {
        let config = &databases.project.config;
        if config.tasks.is_empty() {
            return Err(Error::usage(format!("{} has no tasks", config.path.display()))
                .with_hint("write some with decant init"));
        }
        Assembly::new(databases, config.plan(name)?)?.into_plan(name)
    }
}
