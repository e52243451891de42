//! Running a kernel once over some values.

use std::ffi::c_void;

use flowmill_cuda::Gpu;
use flowmill_cuda::cust::error::CudaResult;
use flowmill_cuda::cust::memory::{CopyDestination, DeviceBuffer, DeviceCopy};
use flowmill_cuda::cust::stream::{Stream, StreamFlags};

/// Gives the kernel `name` a thread for each value, and returns them as it has left them.
///
/// # Safety
/// The kernel must take the address of such values and their number, and keep within them.
pub unsafe fn over<T: DeviceCopy>(ptx: &str, name: &str, values: &[T]) -> CudaResult<Vec<T>> {
    let kernel = Gpu::of(0)?.module(ptx)?.get_function(name)?;
    let buffer = DeviceBuffer::from_slice(values)?;
    let stream = Stream::new(StreamFlags::DEFAULT, None)?;
    let mut address = buffer.as_device_ptr().as_raw();
    let mut count = values.len() as u32;
    let arguments: [*mut c_void; 2] = [(&raw mut address).cast(), (&raw mut count).cast()];
    // SAFETY: as the caller promises, and the launch is waited for.
    unsafe { Gpu::launch(&stream, &kernel, values.len(), &arguments) }.and(stream.synchronize())?;
    let mut results = values.to_vec();
    buffer.copy_to(&mut results).map(|()| results)
}
