//! Which core each thread gets.

/// The cores that are left to hand out.
pub(super) struct Cores(std::vec::IntoIter<usize>);

/// A thread's core, or none if the operating system is to place it.
pub(super) struct Core(Option<usize>);

impl Cores {
    /// Threads that must share cores are better off where the scheduler can move them.
    pub(super) fn new(pin: bool, threads: usize) -> Self {
        let cores = if pin { allowed() } else { Vec::new() };
        Self(if threads <= cores.len() { cores } else { Vec::new() }.into_iter())
    }

    pub(super) fn take(&mut self) -> Core {
        Core(self.0.next())
    }
}

impl Core {
    /// Pins the calling thread. If the system refuses, the thread runs unpinned.
    pub(super) fn pin(self) {
        #[cfg(target_os = "linux")]
        if let Some(core) = self.0 {
            let mut set = rustix::thread::CpuSet::new();
            set.set(core);
            let _ = rustix::thread::sched_setaffinity(None, &set);
        }
        let _ = self.0;
    }
}

/// The cores that the caller may use, from the one that it is on. The scheduler chose that one as
/// free, so several small runs at once do not all land on the first.
#[cfg(target_os = "linux")]
fn allowed() -> Vec<usize> {
    use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu};
    let Ok(set) = sched_getaffinity(None) else { return Vec::new() };
    let here = sched_getcpu().min(CpuSet::MAX_CPU);
    (here..CpuSet::MAX_CPU).chain(0..here).filter(|&core| set.is_set(core)).collect()
}

#[cfg(not(target_os = "linux"))]
fn allowed() -> Vec<usize> {
    Vec::new()
}
