//! What the engine sees of CUDA.

use std::sync::Arc;

use flowmill_match::for_backends::{Backend, FlatAutomaton};
use flowmill_match::{BackendError, L7Patterns, L7Prefilter, Offload};

use crate::hybrid::Hybrid;
use crate::l7::DeviceL7Prefilter;
use crate::{CudaDevice, Routing};

/// One pipeline's access to a CUDA device.
#[derive(Clone, Copy, Debug)]
pub struct CudaOffload {
    /// The pipeline's index, by which it takes its turn among the devices.
    pub pipeline: usize,
    /// Without one, a race decides what goes to the device.
    pub routing: Option<Routing>,
}

impl Offload for CudaOffload {
    fn is_forced(&self) -> bool {
        self.routing.is_some()
    }

    fn backend(&self, automata: Vec<Arc<FlatAutomaton>>) -> Result<Option<Box<dyn Backend>>, BackendError> {
        let mut hybrid = Hybrid::new(automata, CudaDevice::open(self.pipeline)?)?;
        match self.routing {
            Some(routing) => hybrid.routing = routing,
            None => hybrid.calibrate(),
        }
        Ok(hybrid.is_worthwhile().then(|| Box::new(hybrid) as Box<dyn Backend>))
    }

    fn l7_prefilter(&self, patterns: &L7Patterns) -> Result<Option<Box<dyn L7Prefilter>>, BackendError> {
        let prefilter = DeviceL7Prefilter::new(patterns, CudaDevice::open(self.pipeline)?, !self.is_forced());
        Ok(prefilter.map(|prefilter| Box::new(prefilter) as Box<dyn L7Prefilter>))
    }
}
