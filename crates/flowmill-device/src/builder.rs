//! Describing a device pipeline.

use flowmill_core::Error;

use crate::host::Host;
use crate::layout::WAYS;
use crate::ledger::Ledger;
use crate::stages::Stages;
use crate::{DeviceModule, DevicePipeline};

/// What a [`DevicePipeline`] is to do.
#[derive(Clone, Debug)]
#[must_use]
pub struct DeviceBuilder {
    pub(crate) modules: Vec<DeviceModule>,
    pub(crate) device: usize,
    pub(crate) flows: usize,
    pub(crate) segments: usize,
    pub(crate) shared_keys: usize,
}

impl DevicePipeline {
    /// A builder with no module.
    pub fn builder() -> DeviceBuilder {
        DeviceBuilder {
            modules: Vec::new(),
            device: 0,
            flows: 1 << 18,
            segments: 1 << 13,
            shared_keys: 1 << 12,
        }
    }
}

impl DeviceBuilder {
    /// Adds a module after the earlier ones.
    pub fn module(mut self, module: DeviceModule) -> Self {
        self.modules.push(module);
        self
    }

    /// Sets the device, counting round those that there are. The default is the first.
    pub fn device(self, index: usize) -> Self {
        Self { device: index, ..self }
    }

    /// Sets the slots of the device's connection table. Flows that find none go to the CPU. The default is 262,144.
    pub fn flows(self, count: usize) -> Self {
        Self { flows: count, ..self }
    }

    /// Sets how many early segments may wait on the device, at most four of one flow. Flows with more go to the
    /// CPU. The default is 8,192.
    pub fn waiting_segments(self, count: usize) -> Self {
        Self { segments: count, ..self }
    }

    /// Sets the keys in the modules' shared table, which is copied back with each batch. The default is 4,096.
    pub fn shared_keys(self, count: usize) -> Self {
        Self { shared_keys: count, ..self }
    }

    pub(crate) fn slots(&self) -> usize {
        self.flows.next_power_of_two().max(WAYS)
    }

    pub(crate) fn state_words(&self) -> usize {
        self.modules.iter().map(DeviceModule::words).fold(0, usize::saturating_add)
    }

    fn host(&self) -> Result<Host, Error> {
        for (what, count, most) in [
            ("flows", self.flows, 1 << 24),
            ("waiting segments", self.segments, 1 << 20),
            ("shared keys", self.shared_keys, 1 << 24),
            ("words of state", self.state_words(), 1 << 10),
        ] {
            if count > most {
                return Err(Error::Config(format!(
                    "a device pipeline has at most {most} {what}, not {count}"
                )));
            }
        }
        Host::new(self.modules.clone(), self.shared_keys)
    }

    /// Sets the pipeline up on its device.
    pub fn build(self) -> Result<DevicePipeline, Error> {
        let (host, ledger) = (self.host()?, Ledger::new(self.slots(), self.state_words()));
        let stages = Stages::new(&self, ledger.seed)
            .map_err(|error| Error::Matcher(flowmill_cuda::failed(error).0))?;
        Ok(DevicePipeline::new(Some(stages), ledger, host))
    }

    /// A pipeline that runs only the twins, to compare with.
    pub fn build_on_cpu(self) -> Result<DevicePipeline, Error> {
        Ok(DevicePipeline::new(None, Ledger::new(0, 0), self.host()?))
    }
}
