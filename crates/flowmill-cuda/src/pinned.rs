//! Memory of the host's own that the device can read without a copy in between.

use cust::sys::{CUresult, cuMemHostRegister_v2, cuMemHostUnregister};

use crate::Gpu;

/// Pipelines on all devices read one capture.
const PORTABLE: u32 = 1;
/// The device need not be able to write there, so a mapped file will do.
const READ_ONLY: u32 = 8;

/// A registration, which ends when this is dropped.
pub struct Pinned(&'static Gpu, usize);

impl Pinned {
    /// If the driver refuses, copies from the memory still work, but are slower and not in the background.
    ///
    /// # Safety
    /// `len` bytes from `start` must stay allocated while the result lives, and no copy may use them when it goes.
    pub unsafe fn new(gpu: &'static Gpu, start: *const u8, len: usize) -> Option<Self> {
        gpu.enter().ok()?;
        // SAFETY: as the caller promises.
        let register = |flags: u32| unsafe { cuMemHostRegister_v2(start.cast_mut().cast(), len, flags) };
        [PORTABLE, PORTABLE | READ_ONLY]
            .into_iter()
            .any(|flags| register(flags) == CUresult::CUDA_SUCCESS)
            .then(|| Self(gpu, start.expose_provenance()))
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        let _ = self.0.enter();
        // SAFETY: this address was registered, and is not used by a copy.
        let _ = unsafe { cuMemHostUnregister(std::ptr::with_exposed_provenance_mut(self.1)) };
    }
}
