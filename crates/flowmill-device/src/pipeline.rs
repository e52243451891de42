//! The batches in flight: what the device makes of each, and what is left to the CPU.
//!
//! While the host concludes one batch, the device inspects the next and copies the one after that.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use flowmill_core::Error;
use flowmill_cuda::cust::error::CudaResult;
use flowmill_cuda::failed;
use flowmill_engine::Outcome;
use flowmill_packet::Timestamp;

use crate::findings::{expand, standing_findings};
use crate::host::Host;
use crate::layout::{Ends, fate, standing};
use crate::ledger::{Entry, Ledger};
use crate::stages::{Piece, PieceMemory, PinnedBytes, Stages};
use crate::{Finding, Totals, Verdicts};

/// The device counts seconds in 32 bits.
const MOST_SECONDS: u32 = 1 << 31;

/// Decodes, tracks, orders and inspects batches of Ethernet frames on a CUDA device, as an
/// [inline](flowmill_engine::Builder::inline) pipeline with the default limits would.
///
/// The device keeps UDP, and TCP that it has seen open and that stays orderly. Any other flow goes to
/// the modules' [twins](crate::Twin) on the calling thread, and so does everything if the device fails.
pub struct DevicePipeline {
    stages: Option<Stages>,
    /// Whether there is a device, and it has not failed.
    has_device: bool,
    /// The batch that is being copied, and the one that is being inspected.
    loading: Option<Batch>,
    running: Option<Batch>,
    /// The number of batches so far.
    batches: usize,
    ledger: Ledger,
    host: Host,
    spare_memory: Vec<PinnedBytes>,
    /// The first second and the latest.
    seconds: Option<(u64, u64)>,
    /// The device's part of the shared table, as keys and numbers in turn.
    shared: Vec<u64>,
    pub(crate) totals: Totals,
}

/// A piece on its way, and what the host is to do for it once the batches before it are concluded.
struct Batch {
    number: usize,
    piece: Arc<Piece>,
    /// If it is the first of its second, that second on the device's clock.
    new_second: Option<u32>,
    /// The device's connections that end before it, and those that go on on the host with it.
    expired: Vec<Entry>,
    leaving: Vec<Entry>,
    /// The slots of the TCP connections that the device has dropped in it.
    cut_off: HashSet<u32>,
    /// For each packet, whether the host has looked for its flow.
    is_scouted: Vec<bool>,
    /// Whether the device's results are there.
    is_collected: bool,
}

/// It is given the number and the bytes of each frame that may have been changed.
pub(crate) type OnChange<'a> = &'a mut dyn FnMut(u64, &[u8]);

impl DevicePipeline {
    pub(crate) fn new(stages: Option<Stages>, ledger: Ledger, host: Host) -> Self {
        Self {
            has_device: stages.is_some(),
            stages,
            loading: None,
            running: None,
            batches: 0,
            ledger,
            host,
            spare_memory: Vec::new(),
            seconds: None,
            shared: Vec::new(),
            totals: Totals::default(),
        }
    }

    /// The second that the clock is in once it has seen `time`.
    pub(crate) fn second_after(&self, time: Timestamp) -> u64 {
        time.as_secs().max(self.seconds.map_or(0, |seconds| seconds.1))
    }

    /// Empty memory for a piece. Each call must name the same `capacity`.
    pub(crate) fn memory_for_piece(&mut self, capacity: usize) -> PinnedBytes {
        let gpu = self.stages.as_ref().filter(|_| self.has_device).map(Stages::gpu);
        self.spare_memory.pop().unwrap_or_else(|| PinnedBytes::new(gpu, capacity))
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
        if std::mem::take(&mut self.has_device) {
            self.hand_shared_table_over();
            self.totals.warnings.push(format!("{reason}; the CPU has taken over, and no flow is lost"));
        }
    }

    /// Gives the device some `work`, unless it has failed. If it fails now, no packet of a batch that has not been
    /// collected has been inspected, and only flows have moved.
    fn on_device(&mut self, work: impl FnOnce(&mut Stages, &mut Self) -> CudaResult<()>) {
        if let Some(mut stages) = self.stages.take_if(|_| self.has_device) {
            if let Err(error) = work(&mut stages, self) {
                self.give_up_device(&failed(error).0);
            }
            self.stages = Some(stages);
        }
    }

    /// Takes the next piece, and adds the results of an earlier one.
    pub(crate) fn push(
        &mut self,
        piece: Piece,
        verdicts: &mut Verdicts,
        changed: OnChange<'_>,
    ) -> Result<(), Error> {
        let first = self.seconds.map_or(piece.second, |seconds| seconds.0);
        let is_new_second = self.seconds.replace((first, piece.second)) != self.seconds;
        let batch = Batch {
            number: self.batches,
            new_second: is_new_second.then(|| (piece.second - first).try_into().unwrap_or(u32::MAX)),
            expired: Vec::new(),
            leaving: Vec::new(),
            cut_off: HashSet::new(),
            is_scouted: vec![false; piece.records.len()],
            is_collected: false,
            piece: Arc::new(piece),
        };
        self.batches += 1;
        self.on_device(|stages, _| stages.load(batch.number, &batch.piece));
        self.step(Some(batch), verdicts, changed)
    }

    /// Adds the results of all pieces so far.
    pub(crate) fn drain(&mut self, verdicts: &mut Verdicts, changed: OnChange<'_>) -> Result<(), Error> {
        while self.loading.is_some() || self.running.is_some() {
            self.step(None, verdicts, changed)?;
        }
        Ok(())
    }

    /// Moves each batch on to its next place, and has `newest` take the first.
    fn step(
        &mut self,
        newest: Option<Batch>,
        verdicts: &mut Verdicts,
        changed: OnChange<'_>,
    ) -> Result<(), Error> {
        let mut oldest = self.running.take();
        let mut next = std::mem::replace(&mut self.loading, newest);
        if let Some(batch) = &mut oldest {
            self.on_device(|stages, this| this.collect(stages, batch));
        }
        // Without the device's results, a batch needs the ledger as it stands now.
        if let Some(batch) = oldest.take_if(|batch| !batch.is_collected) {
            self.conclude(batch, verdicts, changed)?;
        }
        if let Some(batch) = &mut next {
            batch.expired = batch.new_second.map(|now| self.ledger.advance(now)).unwrap_or_default();
            if self.ledger.now > MOST_SECONDS {
                self.give_up_device("the clock has run too far for the device");
            }
            self.on_device(|stages, this| this.start(stages, batch));
        }
        self.running = next;
        oldest.map_or(Ok(()), |batch| self.conclude(batch, verdicts, changed))
    }

    /// Has the device order a batch, claims the flows that it must not keep, and starts the modules.
    fn start(&mut self, stages: &mut Stages, batch: &mut Batch) -> CudaResult<()> {
        stages.order(batch.number, self.ledger.now)?;
        let ordered = stages.returned(batch.number);
        let undecoded =
            (0..).zip(ordered.fates).filter(|(_, own)| **own == fate::FOR_HOST).map(|(index, _)| index);
        let mut strays: Vec<Ends> = Vec::new();
        for index in undecoded.chain(self.ledger.unsafe_segments(ordered.segments, batch.piece.bytes())) {
            strays.extend(self.host.scout(batch.piece.frame(index), batch.piece.second));
            batch.is_scouted[index] = true;
        }
        batch.leaving.extend(strays.iter().filter_map(|&ends| self.ledger.take_by_ends(ends)));
        stages.inspect(batch.number, &strays)
    }

    /// Waits for a batch, and enters what it has made of its flows in the ledger.
    fn collect(&mut self, stages: &mut Stages, batch: &mut Batch) -> CudaResult<()> {
        stages.collect(batch.number)?.clone_into(&mut self.shared);
        let returned = stages.returned(batch.number);
        for (index, flow) in returned.flows.iter().enumerate() {
            let is_cut_off = flow.connection.is_tcp() && flow.connection.standing == standing::CUT_OFF;
            if flow.is_for_host == 0 && !is_cut_off {
                self.ledger.update(flow, returned.words_of(index), batch.piece.bytes());
            } else {
                batch.cut_off.extend((flow.is_for_host == 0).then_some(flow.slot));
                batch.leaving.extend(self.ledger.take(flow.slot as usize));
            }
        }
        self.ledger.keep_payloads(returned.segments, batch.piece.bytes());
        batch.is_collected = true;
        Ok(())
    }

    /// Does the host's part of a batch, and adds all of its results.
    fn conclude(
        &mut self,
        mut batch: Batch,
        verdicts: &mut Verdicts,
        changed: OnChange<'_>,
    ) -> Result<(), Error> {
        if batch.new_second.is_some() {
            let expired = std::mem::take(&mut batch.expired);
            self.host.advance(Timestamp::from_secs(batch.piece.second), expired, verdicts)?;
        }
        self.totals.handovers += batch.leaving.len() as u64;
        batch.leaving.drain(..).for_each(|entry| self.host.take_over(entry));
        if batch.is_collected {
            self.merge(&batch, verdicts, changed);
        } else {
            self.inspect_on_host(&batch, verdicts, changed);
        }
        self.totals.packets += batch.piece.records.len() as u64;
        if let Some(Piece { memory: PieceMemory::Packed(mut memory), .. }) = Arc::into_inner(batch.piece) {
            memory.clear();
            self.spare_memory.push(memory);
        }
        Ok(())
    }

    /// Goes through a batch in order, with the device's results for some packets and the twins for the others.
    fn merge(&mut self, batch: &Batch, verdicts: &mut Verdicts, changed: OnChange<'_>) {
        let Some(returned) = self.stages.as_ref().map(|stages| stages.returned(batch.number)) else { return };
        let bytes = batch.piece.bytes();
        let is_in_place = matches!(batch.piece.memory, PieceMemory::InPlace(_));
        let mut findings = standing_findings(&returned).into_iter().peekable();
        for (index, (record, &own)) in batch.piece.records.iter().zip(returned.fates).enumerate() {
            let number = self.totals.packets + index as u64;
            if own == fate::FOR_HOST {
                changed(number, self.host.inspect(number, record.frame(bytes), verdicts));
                continue;
            }
            if batch.cut_off.contains(&returned.segments[index].slot) {
                self.host.follow(number, record.frame(bytes), own, verdicts);
            }
            if own == fate::CHANGED {
                changed(number, record.frame(returned.bytes));
            }
            while let Some(found) = findings.next_if(|found| found.packet as usize == index) {
                let ends = returned.flows[found.flow as usize].connection.ends;
                expand(found, ends, number, self.host.modules(), &mut verdicts.findings);
            }
            let passes = matches!(own, fate::PASSES | fate::CHANGED);
            verdicts.outcomes.push(if passes { Outcome::Pass } else { Outcome::Drop });
            self.totals.on_device += 1;
            self.totals.in_place += u64::from(is_in_place);
        }
    }

    /// Gives the twins a whole batch. Each of the device's flows moves at its first packet.
    fn inspect_on_host(&mut self, batch: &Batch, verdicts: &mut Verdicts, changed: OnChange<'_>) {
        for (index, &is_scouted) in batch.is_scouted.iter().enumerate() {
            let frame = batch.piece.frame(index);
            if !is_scouted
                && let Some(ends) = self.host.scout(frame, batch.piece.second)
                && let Some(entry) = self.ledger.take_by_ends(ends)
            {
                self.host.take_over(entry);
                self.totals.handovers += 1;
            }
            let number = self.totals.packets + index as u64;
            changed(number, self.host.inspect(number, frame, verdicts));
        }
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
