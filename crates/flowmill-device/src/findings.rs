//! Turning what kernels have reported into findings.

use flowmill_core::Direction;
use flowmill_packet::Transport;

use crate::layout::{self, Ends};
use crate::stages::Returned;
use crate::{DeviceModule, Finding};

/// The device's findings that stand, by their packets.
pub(crate) fn standing_findings(returned: &Returned<'_>) -> Vec<layout::Finding> {
    let stands = |finding: &&layout::Finding| {
        let flow = &returned.flows[finding.flow as usize];
        flow.is_for_host == 0 && finding.event <= flow.cut
    };
    let mut findings: Vec<layout::Finding> = returned.findings.iter().filter(stands).copied().collect();
    findings.sort_by_key(|finding| (finding.packet, finding.event, finding.module));
    findings
}

/// A match comes from the device as the state that a table has entered.
pub(crate) fn expand(
    found: layout::Finding,
    ends: Ends,
    packet: u64,
    modules: &[DeviceModule],
    findings: &mut Vec<Finding>,
) {
    let (module, transport, direction) =
        (found.module as usize, Transport::new(ends.transport), Direction::BOTH[found.direction as usize]);
    let (client, server) = (ends.endpoint(0), ends.endpoint(1));
    let finding = Finding {
        module,
        packet: Some(packet),
        transport,
        client,
        server,
        direction,
        code: found.code,
        end: found.end,
    };
    match found.detail.checked_sub(1) {
        Some(table) => modules[module].laid[table as usize]
            .entered(found.code, |code, _| findings.push(Finding { code, ..finding })),
        None => findings.push(finding),
    }
}
