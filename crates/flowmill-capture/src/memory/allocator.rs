//! An allocator for programs that would rather exit with a message than abort when memory runs out.

use std::alloc::{GlobalAlloc, Layout, System};
use std::io::{self, Write};

/// The system's allocator, except that a failure writes a line to standard error and exits with status 1.
#[derive(Debug)]
pub struct ExitingAllocator {
    /// What it writes, with its line break.
    pub message: &'static str,
}

impl ExitingAllocator {
    /// Gives freed memory back to the system. The GNU C library otherwise keeps it for the thread that has freed it.
    pub fn trim(&self) {
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        // SAFETY: it has no precondition, and touches no memory that is in use.
        unsafe {
            libc::malloc_trim(0);
        }
    }

    #[inline(always)]
    fn checked(&self, memory: *mut u8) -> *mut u8 {
        if memory.is_null() {
            self.exit();
        }
        memory
    }

    #[cold]
    fn exit(&self) -> ! {
        // The lock is never given up, so that other threads that run out do not repeat the message.
        let mut stderr = io::stderr().lock();
        let _ = stderr.write_all(self.message.as_bytes());
        #[cfg(target_os = "linux")]
        // SAFETY: it has no precondition. Unlike `exit`, it runs no handlers, which might allocate.
        unsafe {
            libc::_exit(1)
        }
        #[cfg(not(target_os = "linux"))]
        std::process::exit(1)
    }
}

// SAFETY: each call goes to the system's allocator unchanged, and none unwinds.
unsafe impl GlobalAlloc for ExitingAllocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are those that the system's allocator asks for.
        self.checked(unsafe { System.alloc(layout) })
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are those that the system's allocator asks for.
        self.checked(unsafe { System.alloc_zeroed(layout) })
    }

    #[inline]
    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: `memory` came from the system's allocator, with this layout.
        self.checked(unsafe { System.realloc(memory, layout, new_size) })
    }

    #[inline]
    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: `memory` came from the system's allocator, with this layout.
        unsafe { System.dealloc(memory, layout) }
    }
}
