//! A device, and what all pipelines on it share.

use std::collections::HashMap;
use std::ffi::c_void;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use cust::context::CurrentContext;
use cust::error::{CudaError, CudaResult};
use cust::function::Function;
use cust::prelude::*;
use flowmill_match::BackendError;
use flowmill_match::for_backends::Table;

const THREADS_PER_BLOCK: u32 = 128;

/// `CudaError`'s `Display` asks the driver for the text, and panics if the driver is a stub.
pub fn failed(error: CudaError) -> BackendError {
    BackendError(format!("CUDA failed with {error:?}"))
}

/// A value as an argument of [`Gpu::launch`].
pub fn argument<T>(value: &T) -> *mut c_void {
    std::ptr::from_ref(value).cast_mut().cast()
}

/// A table in a device's memory. It keeps the host's alive, whose address it is known by.
pub struct Resident {
    /// The table.
    pub words: DeviceBuffer<u32>,
    _table: Arc<Table>,
}

/// It lasts as long as the process, since cust panics if it cannot unload a module from a failed device.
pub struct Gpu {
    /// What the driver calls it.
    pub name: String,
    context: Context,
    modules: Mutex<HashMap<String, &'static Module>>,
    tables: Mutex<HashMap<usize, Weak<Resident>>>,
}

impl Gpu {
    /// The number of devices.
    pub fn count() -> CudaResult<usize> {
        cust::init(CudaFlags::empty())?;
        Ok(Device::num_devices()? as usize)
    }

    /// The device for the pipeline with this index, made current on the calling thread.
    pub fn of(pipeline: usize) -> CudaResult<&'static Self> {
        static OPEN: Mutex<Vec<(usize, &Gpu)>> = Mutex::new(Vec::new());
        let ordinal = pipeline.checked_rem(Self::count()?).ok_or(CudaError::NoDevice)?;
        let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
        let gpu = match open.iter().find(|open| open.0 == ordinal) {
            Some(open) => open.1,
            None => {
                let device = Device::get_device(ordinal as u32)?;
                let (name, context) = (device.name()?, Context::new(device)?);
                let gpu = &*Box::leak(Box::new(Self {
                    name,
                    context,
                    modules: Mutex::default(),
                    tables: Mutex::default(),
                }));
                open.push((ordinal, gpu));
                gpu
            }
        };
        gpu.enter().map(|()| gpu)
    }

    /// Makes it current on the calling thread.
    pub fn enter(&self) -> CudaResult<()> {
        CurrentContext::set_current(&self.context)
    }

    /// The module of this PTX, which is compiled once.
    pub fn module(&self, ptx: &str) -> CudaResult<&'static Module> {
        let mut modules = self.modules.lock().unwrap_or_else(PoisonError::into_inner);
        if ptx.contains('\0') {
            return Err(CudaError::InvalidPtx);
        } else if !modules.contains_key(ptx) {
            modules.insert(ptx.into(), Box::leak(Box::new(Module::from_ptx(ptx, &[])?)));
        }
        Ok(modules[ptx])
    }

    /// The device's one copy of a table, which lasts while anybody holds it.
    pub fn table(&self, table: &Arc<Table>) -> CudaResult<Arc<Resident>> {
        let (mut tables, address) =
            (self.tables.lock().unwrap_or_else(PoisonError::into_inner), Arc::as_ptr(table).addr());
        if let Some(resident) = tables.get(&address).and_then(Weak::upgrade) {
            return Ok(resident);
        } else if tables.len() == tables.capacity() {
            tables.retain(|_, resident| resident.strong_count() > 0);
        }
        let resident =
            Arc::new(Resident { words: DeviceBuffer::from_slice(table.words())?, _table: table.clone() });
        tables.insert(address, Arc::downgrade(&resident));
        Ok(resident)
    }

    /// Starts a kernel on at least `threads` threads, unless that is none.
    ///
    /// # Safety
    /// The arguments must point to values of the kernel's types, with which it stays within live memory.
    pub unsafe fn launch(
        stream: &Stream,
        kernel: &Function<'_>,
        threads: usize,
        arguments: &[*mut c_void],
    ) -> CudaResult<()> {
        match (threads as u32).div_ceil(THREADS_PER_BLOCK) {
            0 => Ok(()),
            // SAFETY: as the caller promises.
            blocks => unsafe { stream.launch(kernel, blocks, THREADS_PER_BLOCK, 0, arguments) },
        }
    }
}
