//! The limits that Linux sets for this process alone.

use std::path::Path;

use rustix::process::{Resource, getrlimit};

/// The value on a line of `/proc/self/status`.
fn status(key: &str) -> Option<String> {
    let text = std::fs::read_to_string("/proc/self/status").ok()?;
    let (_, value) = text.lines().find(|line| line.starts_with(key))?.split_once(':')?;
    Some(value.trim().into())
}

fn status_bytes(key: &str) -> Option<u64> {
    Some(status(key)?.strip_suffix(" kB")?.parse::<u64>().ok()? << 10)
}

/// The cores to which this process is bound, as in `0-3,8`.
pub fn cores() -> Option<String> {
    status("Cpus_allowed_list")
}

/// The least of the room in its container or job, and under `ulimit -v` and `ulimit -d`.
pub fn room() -> Option<u64> {
    let under = |limit, used| Some(getrlimit(limit).current?.saturating_sub(status_bytes(used)?));
    let cgroups = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let rooms = [
        cgroup_room(Path::new("/sys/fs/cgroup"), &cgroups),
        under(Resource::As, "VmSize"),
        under(Resource::Data, "VmData"),
    ];
    rooms.into_iter().flatten().min()
}

/// The files of one version of the cgroup memory controller.
struct Controller {
    mount: &'static str,
    limit: &'static str,
    usage: &'static str,
    /// The lines of `memory.stat` that the kernel frees before it kills. tmpfs is not among them.
    reclaimable: &'static [&'static str],
}

const V1: Controller = Controller {
    mount: "memory",
    limit: "memory.limit_in_bytes",
    usage: "memory.usage_in_bytes",
    reclaimable: &["total_active_file", "total_inactive_file"],
};

const V2: Controller = Controller {
    mount: "",
    limit: "memory.max",
    usage: "memory.current",
    reclaimable: &["active_file", "inactive_file", "slab_reclaimable"],
};

impl Controller {
    /// `None` for a cgroup without a limit.
    fn room(&self, cgroup: &Path) -> Option<u64> {
        let read = |name| std::fs::read_to_string(cgroup.join(name)).unwrap_or_default();
        let number = |text: &str| text.trim().parse::<u64>().ok();
        let limit = number(&read(self.limit))?;
        let stat = read("memory.stat");
        let lines = stat.lines().filter_map(|line| line.split_once(' '));
        let reclaimable = lines.filter(|(key, _)| self.reclaimable.contains(key)).filter_map(|line| number(line.1));
        Some(limit.saturating_sub(number(&read(self.usage)).unwrap_or(0).saturating_sub(reclaimable.sum())))
    }
}

/// `cgroups` is the text of `/proc/self/cgroup`. A limit on any cgroup above this process's counts too.
fn cgroup_room(root: &Path, cgroups: &str) -> Option<u64> {
    let rooms = cgroups.lines().filter_map(|line| {
        let (controller, own) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", own] => (V2, own),
            [_, "memory", own] => (V1, own),
            _ => return None,
        };
        let above = Path::new(own.trim_start_matches('/')).ancestors();
        above.filter_map(|cgroup| controller.room(&root.join(controller.mount).join(cgroup))).min()
    });
    rooms.min()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn room(cgroups: &str, files: &[(&str, &str)]) -> Option<u64> {
        let root = tempfile::tempdir().unwrap();
        files.iter().for_each(|(name, text)| crate::output::write(&root.path().join(name), text.as_bytes()).unwrap());
        cgroup_room(root.path(), cgroups)
    }

    #[test]
    fn a_cgroup_has_its_limit_less_what_cannot_be_reclaimed() {
        let stat = "anon 500\nfile 400\nshmem 100\nactive_file 200\ninactive_file 100\nslab_reclaimable 10\n";
        let job = [("job/memory.max", "1000\n"), ("job/memory.current", "910\n"), ("job/memory.stat", stat)];
        for (limit, expected) in [("max\n", 400), ("800\n", 400), ("300\n", 250)] {
            let task = [("job/task/memory.max", limit), ("job/task/memory.current", "50\n")];
            assert_eq!(room("0::/job/task\n", &[&job[..], &task].concat()), Some(expected), "{limit}");
        }
        assert_eq!(room("0::/other\n", &job), None);
    }

    #[test]
    fn a_container_under_version_1_sees_its_cgroup_at_the_root() {
        let files = [
            ("memory/memory.limit_in_bytes", "1000\n"),
            ("memory/memory.usage_in_bytes", "900\n"),
            ("memory/memory.stat", "inactive_file 7\ntotal_active_file 30\ntotal_inactive_file 20\n"),
        ];
        assert_eq!(room("5:cpu:/\n4:memory:/docker/abc\n0::/\n", &files), Some(150));
    }
}
