//! A pipeline's access to a device.

use flowmill_core::Error;
use flowmill_match::{BackendError, Offload};

use crate::options::MatchOn;

/// Where one pipeline is to match.
#[derive(Clone, Copy, Default)]
pub(crate) struct MatcherConfig {
    pub match_on: MatchOn,
    #[cfg_attr(not(feature = "cuda"), expect(dead_code, reason = "it chooses among the devices"))]
    pub pipeline: usize,
}

impl MatcherConfig {
    /// What `make` builds on the pipeline's device, if there is to be one.
    pub(crate) fn open<T>(
        self,
        make: impl FnOnce(&dyn Offload) -> Result<T, BackendError>,
    ) -> Result<Option<T>, Error> {
        let made = || make(&*self.offload()?);
        match self.match_on {
            MatchOn::Cpu => Ok(None),
            MatchOn::Cuda => made().map(Some).map_err(|error| Error::Matcher(error.0)),
            MatchOn::Auto => Ok(made().ok()),
        }
    }

    #[cfg(feature = "cuda")]
    fn offload(self) -> Result<Box<dyn Offload>, BackendError> {
        let routing = (self.match_on == MatchOn::Cuda).then_some(flowmill_cuda::Routing::DEVICE);
        Ok(Box::new(flowmill_cuda::CudaOffload { pipeline: self.pipeline, routing }))
    }

    #[cfg(not(feature = "cuda"))]
    fn offload(self) -> Result<Box<dyn Offload>, BackendError> {
        Err(BackendError("this build cannot match on CUDA; build with `--features cuda`".into()))
    }
}
