//! A device buffer with a pinned twin on the host, so that copies between them run in the background.

use cust::error::CudaResult;
use cust::memory::{AsyncCopyDestination, DeviceBuffer, DeviceCopy, LockedBuffer};
use cust::stream::Stream;

/// Values on the device, and room for them on the host.
pub struct Mirror<T: DeviceCopy> {
    /// The pinned side.
    pub host: LockedBuffer<T>,
    /// The other.
    pub device: DeviceBuffer<T>,
}

// SAFETY: pinned memory is ordinary memory that this value alone owns.
unsafe impl<T: DeviceCopy + Send> Send for Mirror<T> {}

impl<T: DeviceCopy + Default> Mirror<T> {
    /// Room for `len` values, at least one.
    pub fn new(len: usize) -> CudaResult<Self> {
        let host = LockedBuffer::new(&T::default(), len)?;
        Ok(Self { device: DeviceBuffer::from_slice(&host)?, host })
    }

    /// Makes room for `len` values, and may forget the old ones. No copy or kernel may be using it.
    pub fn reserve(&mut self, len: usize) -> CudaResult<()> {
        if len > self.host.len() {
            *self = Self::new(len.next_power_of_two())?;
        }
        Ok(())
    }

    /// The device's address of the first value.
    pub fn address(&self) -> u64 {
        self.device.as_device_ptr().as_raw()
    }

    /// Starts copying the first `len` values to the device.
    ///
    /// # Safety
    /// Neither side may be used or dropped by the host until `stream` has done the copy.
    pub unsafe fn upload(&mut self, len: usize, stream: &Stream) -> CudaResult<()> {
        if len == 0 {
            return Ok(());
        }
        // SAFETY: as the caller promises.
        unsafe { self.device.index(..len).async_copy_from(&self.host[..len], stream) }
    }

    /// Starts copying the first `len` values to the host.
    ///
    /// # Safety
    /// As for [`upload`](Self::upload).
    pub unsafe fn download(&mut self, len: usize, stream: &Stream) -> CudaResult<()> {
        if len == 0 {
            return Ok(());
        }
        // SAFETY: as the caller promises.
        unsafe { self.device.index(..len).async_copy_to(&mut self.host[..len], stream) }
    }
}
