//! One batch: what the device makes of it, and what is left to the CPU.

use std::fmt;

use flowmill_capture::Record;
use flowmill_core::{Direction, Error};
use flowmill_cuda::cust::error::CudaResult;
use flowmill_cuda::failed;
use flowmill_engine::Outcome;
use flowmill_packet::{Timestamp, Transport};

use crate::gather::Packed;
use crate::host::Host;
use crate::layout::{self, Ends, fate};
use crate::ledger::Ledger;
use crate::stages::{Returned, Stages};
use crate::{DeviceModule, Finding, Totals, Verdicts};

/// The device counts seconds in 32 bits.
const MOST_SECONDS: u32 = 1 << 31;

/// Decodes, tracks, orders and inspects batches of Ethernet frames on a CUDA device, as an
/// [inline](flowmill_engine::Builder::inline) pipeline with the default limits would.
///
/// The device keeps UDP, and TCP that it has seen open and that stays orderly. Any other flow goes to
/// the modules' [twins](crate::Twin) on the calling thread, and so does everything if the device fails.
pub struct DevicePipeline {
    /// Absent once the device has failed.
    stages: Option<Stages>,
    ledger: Ledger,
    host: Host,
    pub(crate) packed: Packed,
    /// The first second and the latest.
    seconds: Option<(u64, u64)>,
    /// The device's part of the shared table, as keys and numbers in turn.
    shared: Vec<u64>,
    pub(crate) totals: Totals,
}

/// Frames of one second, in memory that can go to the device in one copy.
#[derive(Clone, Copy)]
pub(crate) struct Piece<'a> {
    pub records: &'a [Record],
    pub bytes: &'a [u8],
    /// Whether the driver knows the memory already.
    pub is_pinned: bool,
}

/// The device's findings that stand, by their packets.
fn standing_findings(returned: &Returned<'_>) -> Vec<layout::Finding> {
    let stands = |finding: &&layout::Finding| {
        let flow = &returned.flows[finding.flow as usize];
        flow.is_for_host == 0 && finding.event <= flow.cut
    };
    let mut findings: Vec<layout::Finding> = returned.findings.iter().filter(stands).copied().collect();
    findings.sort_by_key(|finding| (finding.packet, finding.event, finding.module));
    findings
}

/// A match comes from the device as the state that a table has entered.
fn expand(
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

impl DevicePipeline {
    pub(crate) fn new(stages: Option<Stages>, ledger: Ledger, host: Host) -> Self {
        let packed = Packed::new(stages.as_ref().map(Stages::gpu));
        Self { stages, ledger, host, packed, seconds: None, shared: Vec::new(), totals: Totals::default() }
    }

    /// The second that the clock is in once it has seen `time`.
    pub(crate) fn second_after(&self, time: Timestamp) -> u64 {
        time.as_secs().max(self.seconds.map_or(0, |seconds| seconds.1))
    }

    /// Adds the device's part of the shared table to the twins'. It is as the last whole batch has left it, so the
    /// twins go on from there, and nothing of a batch that has failed counts twice.
    fn hand_shared_table_over(&mut self) {
        let twins = &mut self.host.exchange.lock().shared;
        for &[key, number] in
            std::mem::take(&mut self.shared).as_chunks().0.iter().filter(|entry| entry[0] != 0)
        {
            let sum = twins.entry(key).or_default();
            *sum = sum.wrapping_add(number);
        }
    }

    fn give_up_device(&mut self, reason: &str) {
        if self.stages.take().is_some() {
            self.hand_shared_table_over();
            self.totals.warnings.push(format!("{reason}; the CPU has taken over, and no flow is lost"));
        }
    }

    pub(crate) fn enter_second(&mut self, now: u64, verdicts: &mut Verdicts) -> Result<(), Error> {
        if self.seconds.is_some_and(|seconds| seconds.1 == now) {
            return Ok(());
        }
        let first = self.seconds.map_or(now, |seconds| seconds.0);
        self.seconds = Some((first, now));
        let expired = self.ledger.advance((now - first).try_into().unwrap_or(u32::MAX));
        if self.ledger.now > MOST_SECONDS {
            self.give_up_device("the clock has run too far for the device");
        }
        self.host.advance(Timestamp::from_secs(now), expired, verdicts)
    }

    /// Calls `changed` with the index and the bytes of each frame that the modules may have changed.
    pub(crate) fn process(
        &mut self,
        piece: Piece<'_>,
        verdicts: &mut Verdicts,
        mut changed: impl FnMut(usize, &[u8]),
    ) {
        let mut is_scouted = vec![false; piece.records.len()];
        if let Err(error) = self.on_device(piece, &mut is_scouted, verdicts, &mut changed) {
            self.give_up_device(&failed(error).0);
        }
        for ((index, record), is_scouted) in
            piece.records.iter().enumerate().zip(is_scouted).filter(|_| self.stages.is_none())
        {
            let frame = record.frame(piece.bytes);
            if !is_scouted
                && let Some(entry) = self.host.scout(frame).and_then(|ends| self.ledger.take_by_ends(ends))
            {
                self.host.take_over(entry);
                self.totals.handovers += 1;
            }
            changed(index, self.host.inspect(self.totals.packets + index as u64, frame, verdicts));
        }
        self.totals.packets += piece.records.len() as u64;
    }

    /// If it fails, no packet has been inspected, and only flows have moved.
    fn on_device(
        &mut self,
        piece: Piece<'_>,
        is_scouted: &mut [bool],
        verdicts: &mut Verdicts,
        mut changed: impl FnMut(usize, &[u8]),
    ) -> CudaResult<()> {
        let Self { stages: Some(stages), ledger, host, totals, .. } = self else { return Ok(()) };
        let (mut strays, fates) = (Vec::new(), stages.decode(piece, ledger.now)?);
        for (index, _) in fates.iter().enumerate().filter(|(_, own)| **own == fate::FOR_HOST) {
            strays.extend(host.scout(piece.records[index].frame(piece.bytes)));
            is_scouted[index] = true;
        }
        for entry in strays.iter().filter_map(|&ends| ledger.take_by_ends(ends)) {
            host.take_over(entry);
            totals.handovers += 1;
        }
        let returned = stages.inspect(&strays)?;
        for (index, flow) in returned.flows.iter().enumerate() {
            if flow.is_for_host == 0 {
                ledger.update(flow, returned.words_of(index), piece.bytes);
            } else if let Some(entry) = ledger.take(flow.slot as usize) {
                host.take_over(entry);
                totals.handovers += 1;
            }
        }
        returned.shared.clone_into(&mut self.shared);
        let mut findings = standing_findings(&returned).into_iter().peekable();
        for (index, (record, &own)) in piece.records.iter().zip(returned.fates).enumerate() {
            let number = totals.packets + index as u64;
            if own == fate::FOR_HOST {
                changed(index, host.inspect(number, record.frame(piece.bytes), verdicts));
                continue;
            } else if own == fate::CHANGED {
                changed(index, record.frame(returned.bytes));
            }
            while let Some(found) = findings.next_if(|found| found.packet as usize == index) {
                expand(
                    found,
                    returned.flows[found.flow as usize].connection.ends,
                    number,
                    host.modules(),
                    &mut verdicts.findings,
                );
            }
            verdicts.outcomes.push(if own == fate::DROPPED { Outcome::Drop } else { Outcome::Pass });
            totals.on_device += 1;
        }
        Ok(())
    }

    /// Ends every flow, and returns what the modules then find and the totals. Held fragments are dropped.
    pub fn finish(mut self) -> Result<(Vec<Finding>, Totals), Error> {
        self.hand_shared_table_over();
        let exchange = self.host.exchange.clone();
        let findings = self.host.finish(self.ledger.advance(u32::MAX))?;
        self.totals.shared = std::mem::take(&mut exchange.lock().shared);
        Ok((findings, self.totals))
    }
}

impl fmt::Debug for DevicePipeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DevicePipeline").field("modules", &self.host.modules()).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_twins_go_on_from_the_devices_shared_table() {
        let mut pipeline = DevicePipeline::builder().flows(16).build().unwrap();
        pipeline.shared = vec![7, 40, 0, 0, 9, 1];
        pipeline.host.exchange.lock().shared.insert(7, 2);
        pipeline.give_up_device("a test");
        assert_eq!(pipeline.host.exchange.lock().shared, [(7, 42), (9, 1)].into());
        assert_eq!(pipeline.finish().unwrap().1.shared, [(7, 42), (9, 1)].into());
    }
}
