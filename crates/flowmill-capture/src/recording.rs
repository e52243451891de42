//! Reading bytes of a capture again, after their pages have been given back.

use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The most files that a process keeps open for this. A folder may have more captures than it may have descriptors.
const MOST_OPEN: usize = 128;

static OPEN: AtomicUsize = AtomicUsize::new(0);

/// An uncompressed capture that can be read at any offset.
pub struct Recording(Origin);

enum Origin {
    #[cfg_attr(not(unix), expect(dead_code))]
    File(File),
    Memory(Arc<[u8]>),
}

impl Recording {
    /// There is none if too many files are open already.
    pub(crate) fn of_file(file: File) -> Option<Arc<Self>> {
        let recording = Self(Origin::File(file));
        (OPEN.fetch_add(1, Relaxed) < MOST_OPEN && cfg!(unix)).then(|| recording.into())
    }

    pub(crate) fn of_memory(bytes: Arc<[u8]>) -> Arc<Self> {
        Self(Origin::Memory(bytes)).into()
    }

    /// Fills `out` with the bytes from `offset` on, and returns whether the capture still has them.
    ///
    /// A file is not read through its mapping, because the pages would then stay in the process's memory.
    pub fn read(&self, offset: u64, out: &mut [u8]) -> bool {
        match &self.0 {
            #[cfg(unix)]
            Origin::File(file) => std::os::unix::fs::FileExt::read_exact_at(file, out, offset).is_ok(),
            #[cfg(not(unix))]
            Origin::File(_) => false,
            Origin::Memory(bytes) => {
                let bytes = bytes.get(offset as usize..).and_then(|rest| rest.get(..out.len()));
                bytes.map(|bytes| out.copy_from_slice(bytes)).is_some()
            }
        }
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        if let Origin::File(_) = self.0 {
            OPEN.fetch_sub(1, Relaxed);
        }
    }
}
