//! A pipeline's access to a device.

use flowmill_core::Error;
use flowmill_match::BackendError;
use flowmill_match::device::Device;

use crate::options::MatchOn;

/// Where one pipeline is to match.
#[derive(Clone, Copy, Default)]
pub(crate) struct MatcherConfig {
    pub match_on: MatchOn,
    pub pipeline: usize,
}

impl MatcherConfig {
    /// What `make` builds on the pipeline's device, if there is to be one. It is told whether to measure first.
    pub(crate) fn open<T>(
        self,
        make: impl FnOnce(Box<dyn Device>, bool) -> Result<T, BackendError>,
    ) -> Result<Option<T>, Error> {
        match self.match_on {
            MatchOn::Cpu => Ok(None),
            MatchOn::Cuda => open(self.pipeline)
                .and_then(|device| make(device, false))
                .map(Some)
                .map_err(|error| Error::Matcher(error.0)),
            MatchOn::Auto => Ok(open(self.pipeline).and_then(|device| make(device, true)).ok()),
        }
    }
}

#[cfg(feature = "cuda")]
fn open(pipeline: usize) -> Result<Box<dyn Device>, BackendError> {
    Ok(Box::new(flowmill_cuda::CudaDevice::open(pipeline)?))
}

#[cfg(not(feature = "cuda"))]
fn open(_: usize) -> Result<Box<dyn Device>, BackendError> {
    Err(BackendError("this build cannot match on CUDA; build with `--features cuda`".into()))
}
