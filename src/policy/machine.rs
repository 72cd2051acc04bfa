//! What this process may use of its machine. Each is read once.

use std::fs::read_to_string;
use std::path::Path;
use std::sync::LazyLock;

/// Within the control group's quota.
pub fn cores() -> usize {
    static CORES: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    *CORES
}

/// The control group's limit, in bytes.
pub fn memory() -> Option<u64> {
    static MEMORY: LazyLock<Option<u64>> =
        LazyLock::new(|| least_limit(&read_to_string("/proc/self/cgroup").ok()?, Path::new("/sys/fs/cgroup")));
    *MEMORY
}

/// Of the process's groups and all above them, in either version of control groups.
fn least_limit(groups: &str, root: &Path) -> Option<u64> {
    let files = groups.lines().filter_map(|line| match line.split_once(':')?.1.split_once(":/")? {
        ("", group) => Some((root.to_owned(), group, "memory.max")),
        ("memory", group) => Some((root.join("memory"), group, "memory.limit_in_bytes")),
        _ => None,
    });
    let files = files
        .flat_map(|(root, group, name)| Path::new(group).ancestors().map(move |group| root.join(group).join(name)));
    files.filter_map(|file| read_to_string(file).ok()?.trim().parse().ok()).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_group_counts() {
        let root = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(root.path().join("a/b")).unwrap();
        for (group, limit) in [("a", "300\n"), ("a/b", "max\n"), ("", "900\n")] {
            std::fs::write(root.path().join(group).join("memory.max"), limit).unwrap();
        }
        assert_eq!(least_limit("1:cpu:/x\n0::/a/b\n", root.path()), Some(300));
        assert_eq!(least_limit("4:memory:/a\n", root.path()), None);
    }
}
