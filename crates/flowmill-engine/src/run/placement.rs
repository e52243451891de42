//! Which core each thread gets.

use core_affinity::CoreId;

/// The cores that are left to hand out.
pub(super) struct Cores(std::vec::IntoIter<CoreId>);

/// A thread's core, or none if the operating system is to place it.
pub(super) struct Core(Option<CoreId>);

impl Cores {
    /// Threads that must share cores are better off where the scheduler can move them.
    pub(super) fn new(pin: bool, threads: usize) -> Self {
        let allowed = pin.then(core_affinity::get_core_ids).flatten();
        let mut cores = allowed.filter(|cores| threads <= cores.len()).unwrap_or_default();
        // The scheduler has chosen the caller's core as free, so several small runs do not all start from the first.
        let earlier = cores.partition_point(|core| core.id < current_core());
        cores.rotate_left(earlier);
        Self(cores.into_iter())
    }

    pub(super) fn take(&mut self) -> Core {
        Core(self.0.next())
    }
}

impl Core {
    /// Pins the calling thread. If the system refuses, the thread runs unpinned.
    pub(super) fn pin(self) {
        if let Some(core) = self.0 {
            core_affinity::set_for_current(core);
        }
    }
}

#[cfg(target_os = "linux")]
fn current_core() -> usize {
    rustix::thread::sched_getcpu()
}

#[cfg(not(target_os = "linux"))]
fn current_core() -> usize {
    0
}
