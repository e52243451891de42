//! How much memory this process may use.

/// The least of the machine's memory, the limits of the process's control groups, and its own limits on address
/// space and data. It is known only on Linux.
pub fn usable_memory() -> Option<u64> {
    #[cfg(target_os = "linux")]
    {
        use rustix::process::{Resource, getrlimit};
        let machine = rustix::system::sysinfo();
        let physical = u128::from(machine.totalram) * u128::from(machine.mem_unit);
        let own = [Resource::As, Resource::Data].map(|resource| getrlimit(resource).current);
        let groups = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        own.into_iter()
            .chain([physical.try_into().ok(), group_limit(&groups, "/sys/fs/cgroup".as_ref())])
            .flatten()
            .min()
    }
    #[cfg(not(target_os = "linux"))]
    None
}

/// The lowest limit of the control groups in `groups` and of those above them. In a container, the folder of a
/// group is often `root` itself.
#[cfg(target_os = "linux")]
fn group_limit(groups: &str, root: &std::path::Path) -> Option<u64> {
    let of_line = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (root, file) = match controllers {
            "" => (root.to_owned(), "memory.max"),
            "memory" => (root.join("memory"), "memory.limit_in_bytes"),
            _ => return None,
        };
        let read = |group: &std::path::Path| {
            std::fs::read_to_string(root.join(group).join(file)).ok()?.trim().parse().ok()
        };
        std::path::Path::new(group.trim_start_matches('/')).ancestors().filter_map(read).min()
    };
    groups.lines().filter_map(of_line).min()
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::group_limit;

    #[test]
    fn the_lowest_group_above_the_process_counts_in_either_version() {
        let root = tempfile::tempdir().unwrap();
        for (path, limit) in [
            ("a/b/memory.max", "max\n"),
            ("a/memory.max", "700\n"),
            ("memory/memory.limit_in_bytes", "900\n"),
        ] {
            let path = root.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, limit).unwrap();
        }
        let limits = ["0::/a/b\n", "3:cpu:/x\n4:memory:/docker/x\n", "0::/\n"]
            .map(|groups| group_limit(groups, root.path()));
        assert_eq!(limits, [Some(700), Some(900), None]);
    }
}
