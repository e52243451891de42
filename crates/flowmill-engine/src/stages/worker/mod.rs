//! A pipeline's flows, and what it has to say about them.

mod lifetime;
mod packets;
mod replies;
mod shared_tuple;
mod streams;

use std::sync::Arc;
use std::time::Duration;

use flowmill_capture::{Block, prefer_huge_pages};
use flowmill_flow::tcp::Connection;
use flowmill_flow::{FlowTable, Keyed, Slot, Tick};
use flowmill_packet::{FlowKey, HashSeed, Timestamp};

use super::app::{App, AppLayer, Subject};
use super::chain::Chain;
use super::front::{Intake, Job, Second};
use super::inspect::Inspector;
use super::lookahead::Staged;
use super::output::{Key, Output};
use crate::{Counts, EndReason, Error, Flow, Limits, Module, Report};
use replies::Allowance;
use streams::Streams;

/// Output is sent on when there is this much of it.
const OUTPUT_BYTES: usize = 512 << 10;
/// And after this many packets of the source, so that the other pipelines' output is not held up.
const OUTPUT_PACKETS: u64 = 32 << 10;

/// Where a worker's results leave.
pub(crate) trait Outlet {
    /// Takes the sorted records out of `output`. No later record has a key below `watermark`.
    fn send(&mut self, output: &mut Output, watermark: Key);

    /// Learns that the last flow with this hash has ended, after all packets before `number`.
    fn flow_ended(&mut self, _hash: impl FnOnce() -> u64, _number: u64) {}

    /// The records that it has discarded.
    fn lost(&self) -> u64 {
        0
    }
}

/// What a worker is told besides its modules and parsers.
pub(crate) struct Settings {
    pub limits: Limits,
    pub seed: HashSeed,
    pub dumps: bool,
    /// The seconds between updates on long flows, or zero for none.
    pub period: u64,
}

/// Everything that a flow costs.
#[repr(C)]
pub(crate) struct Tracked {
    pub flow: Flow,
    tcp: Connection,
    pub app: App,
    /// The table's deadline is earlier than this while reassembly waits for something.
    expires: Tick,
}

const _: () = assert!(FlowTable::<Tracked>::FLOW_BYTES <= 216);

impl Keyed for Tracked {
    #[inline(always)]
    fn key(&self) -> &FlowKey {
        &self.flow.key
    }
}

impl AsMut<Flow> for Tracked {
    fn as_mut(&mut self) -> &mut Flow {
        &mut self.flow
    }
}

/// The ticks of silence after which a flow ends.
struct Timeouts {
    transient: Tick,
    tcp: Tick,
    linger: Tick,
    datagram: Tick,
}

pub(crate) struct Worker<O> {
    table: FlowTable<Tracked>,
    streams: Streams,
    layer: AppLayer,
    chain: Chain,
    timeouts: Timeouts,
    /// When an established TCP flow expires that has a packet now.
    steady_until: Tick,
    period: u64,
    /// A flow's first packet from this time on may call for an update.
    period_start: Timestamp,
    needs_payload: bool,
    /// Whether that is all that modules need, the engine only watches, and no verdict waits for matches.
    reads_only_payload: bool,
    dumps: bool,
    staged: Vec<Staged>,
    /// Packets of the present batch whose verdicts wait for matches. No two are of one flow.
    held: Vec<(Job, Slot)>,
    due: Vec<Slot>,
    /// The flows that have the tuple of the present packet, where that is in question.
    candidates: Vec<Slot>,
    /// The packet number at which output was last sent.
    sent: u64,
    flows: u64,
    evicted: u64,
    /// Segments of a further connection on a tuple that has as many as it may.
    tuple_limit_reached: u64,
    dropped: Counts,
    allowance: Allowance,
    pub outlet: O,
}

impl<O: Outlet> Worker<O> {
    pub(crate) fn new(chain: Chain, layer: AppLayer, settings: Settings, outlet: O) -> Result<Self, Error> {
        let Settings { limits, seed, dumps, period } = settings;
        let table = FlowTable::new(limits.flows, seed, prefer_huge_pages).ok_or(Error::Memory)?;
        // A packet comes up to a second after its tick, so one more makes the silence long enough.
        let ticks = |timeout: Duration| timeout.as_secs_f64().ceil().min(u32::MAX.into()) as Tick + 1;
        let mut worker = Self {
            table,
            streams: Streams::new(&limits, chain.shared.policy),
            layer,
            timeouts: Timeouts {
                transient: ticks(limits.transient_timeout),
                tcp: ticks(limits.tcp_timeout),
                linger: ticks(limits.linger),
                datagram: ticks(limits.datagram_timeout),
            },
            steady_until: ticks(limits.tcp_timeout),
            period,
            period_start: Timestamp::default(),
            needs_payload: false,
            reads_only_payload: false,
            chain,
            dumps,
            staged: Vec::new(),
            held: Vec::new(),
            due: Vec::new(),
            candidates: Vec::new(),
            sent: 0,
            flows: 0,
            evicted: 0,
            tuple_limit_reached: 0,
            dropped: Counts::default(),
            allowance: Allowance::new(limits.replies_per_second),
            outlet,
        };
        worker.plan();
        Ok(worker)
    }

    /// Finds out what work the modules leave undone.
    fn plan(&mut self) {
        let chain = &self.chain;
        self.needs_payload = chain.needs_payload();
        self.reads_only_payload = self.needs_payload
            && !chain.shared.policy.is_inline
            && [chain.packets, chain.arrivals, chain.departures].iter().all(|audience| audience.is_empty())
            && chain.shared.matching.as_ref().is_none_or(|matching| !matching.decides);
    }

    /// Learns where the next packets lie.
    pub(crate) fn enter_block(&mut self, block: &Arc<Block>) {
        self.chain.shared.matching.iter_mut().for_each(|matching| matching.lend(block));
    }

    /// Waits for all matches.
    fn settle(&mut self) {
        self.chain.collect_matches(&mut self.table, true);
    }

    #[inline(always)]
    fn submit_if_full(&mut self) {
        if self.chain.shared.matching.as_ref().is_some_and(|matching| matching.is_full()) {
            self.chain.collect_matches(&mut self.table, false);
        }
    }

    /// Borrows what it takes to work on one flow. Without a packet's `time`, the flow's latest stands in.
    #[inline(always)]
    fn open(
        &mut self,
        slot: Slot,
        moment: Key,
        time: Option<Timestamp>,
    ) -> (&mut Connection, &mut Streams, Inspector<'_>) {
        let Tracked { flow, tcp, app, .. } = &mut self.table[slot];
        (self.chain.shared.time, self.chain.last_link) = (time.unwrap_or(flow.last_seen), u8::MAX);
        self.chain.shared.has_packet = time.is_some();
        let key = moment.flow(flow.serial);
        let subject = Subject { flow, app, slot, chain: &mut self.chain };
        let inspector = Inspector { subject, layer: &mut self.layer, key };
        (tcp, &mut self.streams, inspector)
    }

    /// It may say yes wrongly, once in 65,536 epochs, which only costs a wait.
    #[inline(always)]
    fn awaits_matches(&self, slot: Slot) -> bool {
        self.chain
            .shared
            .matching
            .as_ref()
            .is_some_and(|matching| matching.epoch == self.table[slot].app.match_epoch)
    }

    fn send(&mut self, watermark: Key) {
        self.settle();
        self.chain.shared.output.sort();
        self.outlet.send(&mut self.chain.shared.output, watermark);
        self.sent = watermark.number();
    }

    /// Sends the output on, given that all of this pipeline's packets before `number` are processed.
    #[inline]
    pub(crate) fn flush(&mut self, number: u64) {
        if number > self.sent || self.chain.shared.output.len() > 0 {
            self.send(Key::before(number));
        }
    }

    /// The same, if enough has gathered.
    #[inline]
    pub(crate) fn flush_if_due(&mut self, number: u64) {
        if self.has_much_output() || number >= self.sent + OUTPUT_PACKETS {
            self.send(Key::before(number));
        }
    }

    #[inline]
    pub(crate) fn has_much_output(&self) -> bool {
        self.chain.shared.output.len() >= OUTPUT_BYTES
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.chain.shared.failure.is_some()
    }

    pub(crate) fn module<M: Module>(&mut self) -> Option<&mut M> {
        self.chain.module()
    }

    /// Ends every flow, unless a module has failed.
    pub(crate) fn end_all_flows(&mut self) {
        if !self.has_failed() {
            self.table.slots(&mut self.due);
            self.attend(Key::SHUTDOWN, EndReason::Shutdown);
            self.send(Key::LAST);
        }
    }

    /// The totals with the modules, the failure if there was one, and the outlet.
    pub(crate) fn into_totals(self) -> (Report, Option<Error>, O) {
        let mut report = self.report();
        let failure = self.chain.finish(&mut report).err();
        (report, failure, self.outlet)
    }

    pub(crate) fn report(&self) -> Report {
        let (tcp, flows, open_flows) =
            (self.streams.reassembler.counters, self.flows, self.table.len() as u64);
        let (dropped, stream_bytes) = (self.dropped.clone(), tcp.stream_bytes);
        let mut report =
            Report { flows, open_flows, dropped, stream_bytes, pipelines: 1, ..Report::default() };
        self.layer.report(&self.chain, &mut report);
        self.chain.report(&mut report);
        let mut usage = self.chain.usage();
        self.layer.foresight().inspect(|foresight| usage.add(foresight.usage()));
        report.warnings.extend(
            usage
                .failure
                .iter()
                .map(|failure| format!("{failure}; the CPU has taken over, and no match is lost")),
        );
        for (name, count) in [
            ("device.bytes", usage.bytes),
            ("device.bytes_in_place", usage.bytes_in_place),
            ("device.failures", usage.failure.is_some().into()),
            ("device.overflows", usage.overflows),
            ("flow.evicted", self.evicted),
            ("output.lost", self.outlet.lost()),
            ("tcp.gaps", tcp.gaps),
            ("tcp.gap_bytes", tcp.gap_bytes),
            ("tcp.ignored_resets", tcp.ignored_resets),
            ("tcp.out_of_order", tcp.out_of_order),
            ("tcp.out_of_window", tcp.out_of_window),
            ("tcp.overlap_diff_data", tcp.differing),
            ("tcp.reorder_limit", tcp.limit_reached),
            ("tcp.retransmitted", tcp.retransmitted),
            ("tcp.tuple_limit", self.tuple_limit_reached),
            ("tcp.unacked_limit", self.streams.unacked_limit_reached()),
        ] {
            report.counters.note(name, count);
        }
        report
    }
}

impl<O: Outlet> Intake for Worker<O> {
    #[inline(always)]
    fn packet(&mut self, job: Job) {
        let hash = self.table.hash(&job.headers.key);
        self.staged.push(Staged { job, hash, guess: 0 });
    }

    fn datagram(&mut self, mut block: &[u8], job: Job, mut frame: &[u8]) {
        self.run_staged(&mut block);
        self.packet(job);
        self.run_staged(&mut frame);
    }

    fn tick(&mut self, mut block: &[u8], number: u64, second: Second) {
        self.run_staged(&mut block);
        self.enter_second(number, second.tick, second.start);
    }
}
