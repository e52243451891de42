//! Finding out what the driver is willing to do, so that a check expects no more of it.

use std::io::Write;

use anyhow::Result;
use flowmill_cuda::{Gpu, Pinned, failed};

/// The kinds of memory that the driver registers. It copies from the others through a buffer of its own.
#[derive(Clone, Copy, Debug)]
pub struct Registers {
    pub heap: bool,
    pub mapped_files: bool,
}

impl Registers {
    pub fn probe() -> Result<Self> {
        let gpu = Gpu::of(0).map_err(failed)?;
        // SAFETY: the registration ends at once, and no copy uses it.
        let registers = |bytes: &[u8]| unsafe { Pinned::new(gpu, bytes.as_ptr(), bytes.len()) }.is_some();
        let bytes: Vec<u8> = vec![1; 1 << 20];
        let mut file = tempfile::tempfile()?;
        file.write_all(&bytes)?;
        // SAFETY: the file has no name, so nothing else changes it.
        let mapped = unsafe { memmap2::Mmap::map(&file) }?;
        Ok(Self { heap: registers(&bytes), mapped_files: registers(&mapped) })
    }
}
