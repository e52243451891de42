//! The twin of `kernels/examples/quota.cu`, as a user would write it.

use std::net::IpAddr;

use flowmill::experimental::{DeviceModule, Twin, TwinContext};
use flowmill::{Packet, Verdict};

struct Quota;

impl Twin for Quota {
    fn on_packet(&self, cx: &mut TwinContext<'_>, packet: &Packet<'_>) -> Verdict {
        let (used, len) = (cx.state[0], packet.payload().len() as u32);
        if len > cx.data[0] - used {
            cx.report(used, 0);
            return Verdict::DropFlow;
        }
        cx.state[0] += len;
        if let IpAddr::V4(client) = cx.flow.client().ip() {
            cx.shared(1 << 32 | u64::from(u32::from_le_bytes(client.octets())), |total| {
                *total += u64::from(len)
            });
        }
        Verdict::Pass
    }
}

/// Cuts off each flow that carries more than `bytes`.
pub fn quota(bytes: u32) -> DeviceModule {
    // SAFETY: `quota.cu` uses one word of data and one of state, which it gets here.
    unsafe { DeviceModule::from_ptx(flowmill_kernels::QUOTA, "quota", Quota) }.data(&[bytes]).state_words(1)
}
