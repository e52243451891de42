//! Surviving the truncation of a mapped file.
//!
//! A read beyond a mapped file's end raises `SIGBUS`. The handler here maps zeros over the lost part and notes
//! that, so the read goes on and the reader can report an error. Any other fault goes to the earlier handler.

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::sync::{Mutex, Once, OnceLock, PoisonError};

/// The addresses of one mapping. A handler can take no lock, so entries form a list that only grows, and
/// are used again instead of being freed.
#[derive(Default)]
struct Entry {
    start: AtomicUsize,
    /// Zero while the entry is not in use.
    end: AtomicUsize,
    has_shrunk: AtomicBool,
    next: Option<&'static Entry>,
}

/// The head of the list. It changes only under the lock of `UNUSED`.
static ENTRIES: AtomicPtr<Entry> = AtomicPtr::new(null_mut());
static UNUSED: Mutex<Vec<&'static Entry>> = Mutex::new(Vec::new());
static EARLIER_ACTION: OnceLock<libc::sigaction> = OnceLock::new();
static PAGE_SIZE: AtomicUsize = AtomicUsize::new(0);

/// Keeps a mapping known to the handler.
pub(super) struct Guard(&'static Entry);

impl Guard {
    /// # Safety
    /// `mapping` must be a read-only mapping of a file that stays mapped for as long as the guard lives.
    pub(super) unsafe fn new(mapping: Range<*const u8>) -> Self {
        static INSTALLED: Once = Once::new();
        INSTALLED.call_once(install_handler);
        let mut unused = UNUSED.lock().unwrap_or_else(PoisonError::into_inner);
        let entry = unused.pop().unwrap_or_else(|| {
            let entry: &'static Entry =
                Box::leak(Box::new(Entry { next: first_entry(), ..Entry::default() }));
            ENTRIES.store(std::ptr::from_ref(entry).cast_mut(), SeqCst);
            entry
        });
        entry.has_shrunk.store(false, SeqCst);
        entry.start.store(mapping.start.addr(), SeqCst);
        entry.end.store(mapping.end.addr(), SeqCst);
        Self(entry)
    }

    #[inline]
    pub(super) fn has_shrunk(&self) -> bool {
        self.0.has_shrunk.load(Relaxed)
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        self.0.end.store(0, SeqCst);
        UNUSED.lock().unwrap_or_else(PoisonError::into_inner).push(self.0);
    }
}

fn first_entry() -> Option<&'static Entry> {
    // SAFETY: the pointer is null, or comes from a leaked box.
    unsafe { ENTRIES.load(SeqCst).as_ref() }
}

fn install_handler() {
    // SAFETY: all zeros are a valid `sigaction`, the pointers are to locals, and the handler has the signature
    // that `SA_SIGINFO` calls for. What it reads is stored before it is installed.
    unsafe {
        PAGE_SIZE.store(libc::sysconf(libc::_SC_PAGESIZE) as usize, SeqCst);
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGBUS, std::ptr::null(), &mut action);
        EARLIER_ACTION.get_or_init(|| action);
        action.sa_sigaction = on_bus_error as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        libc::sigaction(libc::SIGBUS, &action, null_mut());
    }
}

/// # Safety
/// Only the kernel may call it, as the handler of `SIGBUS`.
unsafe extern "C" fn on_bus_error(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes a valid `info`, which for this code holds the address that faulted.
    let address = unsafe { ((*info).si_code == libc::BUS_ADRERR).then(|| (*info).si_addr()) };
    if address.is_some_and(replace_lost_pages) {
        return;
    }
    let Some(earlier) = EARLIER_ACTION.get() else { return };
    // SAFETY: the earlier action is carried out as the kernel would, with the signature that its flags state.
    // `sigaction` and `raise` may be called in a handler.
    unsafe {
        if matches!(earlier.sa_sigaction, libc::SIG_DFL | libc::SIG_IGN) {
            libc::sigaction(signal, earlier, null_mut());
            libc::raise(signal);
        } else if earlier.sa_flags & libc::SA_SIGINFO != 0 {
            let handler: extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void) =
                std::mem::transmute(earlier.sa_sigaction);
            handler(signal, info, context);
        } else {
            let handler: extern "C" fn(c_int) = std::mem::transmute(earlier.sa_sigaction);
            handler(signal);
        }
    }
}

/// Maps zeros from `address` to the end of the guarded mapping that it lies in. Returns whether it has.
fn replace_lost_pages(address: *mut c_void) -> bool {
    for entry in std::iter::successors(first_entry(), |entry| entry.next) {
        let end = entry.end.load(SeqCst);
        // The second look at the end rules out a start that belongs to the entry's next mapping.
        if (entry.start.load(SeqCst)..end).contains(&address.addr()) && entry.end.load(SeqCst) == end {
            entry.has_shrunk.store(true, SeqCst);
            let page = address.map_addr(|address| address - address % PAGE_SIZE.load(SeqCst));
            let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
            // SAFETY: the pages belong to a guarded mapping, which the thread that faulted is borrowing. They
            // stay readable, and are unmapped with the rest of it.
            return unsafe { libc::mmap(page, end - page.addr(), libc::PROT_READ, flags, -1, 0) }
                != libc::MAP_FAILED;
        }
    }
    false
}
