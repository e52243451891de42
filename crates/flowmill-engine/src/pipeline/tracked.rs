//! An entry of the flow table.

use flowmill_core::Flow;
use flowmill_flow::tcp::Connection;
use flowmill_flow::{FlowTable, Keyed, Tick};
use flowmill_packet::FlowKey;

use crate::app::App;

/// Everything that a flow costs. With its deadline it fills three cache lines.
#[repr(C)]
pub(super) struct TrackedFlow {
    pub flow: Flow,
    pub tcp: Connection,
    pub app: App,
    /// When it times out. The table's deadline is earlier than this while reassembly waits for something.
    pub expires: Tick,
}

const _: () = assert!(FlowTable::<TrackedFlow>::FLOW_BYTES <= 216);

impl Keyed for TrackedFlow {
    #[inline(always)]
    fn key(&self) -> &FlowKey {
        &self.flow.key
    }
}

impl AsMut<Flow> for TrackedFlow {
    fn as_mut(&mut self) -> &mut Flow {
        &mut self.flow
    }
}
