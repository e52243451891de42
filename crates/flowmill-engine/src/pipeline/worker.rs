//! All that one pipeline owns, and how its output and its totals leave it.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use flowmill_capture::prefer_huge_pages;
use flowmill_core::internal::{Mailbox, Moment, OrderKey};
use flowmill_core::{Counts, Error, Limits, Module, Report};
use flowmill_flow::tcp::Connection;
use flowmill_flow::{FlowTable, Slot, Tick};
use flowmill_packet::{HashSeed, Timestamp};

use super::answers::Answers;
use super::holds::Holds;
use super::inspect::Inspector;
use super::prefetch::Prefetcher;
use super::replies::ReplyAllowance;
use super::streams::Streams;
use super::timers::Timers;
use super::tracked::TrackedFlow;
use super::translation::Translations;
use crate::app::{AppCursor, AppLayer};
use crate::ingress::{DecodedPacket, Redirects, Share};
use crate::modules::{Chain, FlowCursor};
use crate::output::Outlet;

/// Output is sent on after this many packets of the source at the latest, so that the other pipelines' is not held up.
const OUTPUT_PACKETS: u64 = 32 << 10;

/// The ticks of silence after which a flow ends.
pub(super) struct Timeouts {
    pub transient: Tick,
    pub tcp: Tick,
    pub linger: Tick,
    pub datagram: Tick,
}

/// The work that the modules make necessary. It is worked out again when they change.
#[derive(Clone, Copy, Default)]
pub(super) struct Needs {
    /// Every flow's payload is inspected.
    pub payload: bool,
    /// That is all that is needed: the engine only watches, and no verdict waits for matches.
    pub only_payload: bool,
    /// Moreover only parsers get the payload, so that what they skip costs nothing.
    pub only_parsing: bool,
}

pub(crate) struct Worker {
    pub(super) table: FlowTable<TrackedFlow>,
    pub(super) streams: Streams,
    pub(super) layer: AppLayer,
    pub(super) chain: Chain,
    pub(super) needs: Needs,
    pub(super) prefetcher: Prefetcher,
    pub(super) timeouts: Timeouts,
    /// When an established TCP flow expires that has a packet now.
    pub(super) steady_until: Tick,
    /// The seconds between updates on long flows, or zero for none.
    pub(super) update_period: u64,
    /// A flow's first packet from this time on may call for an update.
    pub(super) period_start: Timestamp,
    pub(super) has_dump: bool,
    /// Packets of the present batch whose verdicts wait for matches. No two are of one flow.
    pub(super) undecided: Vec<(DecodedPacket, Slot)>,
    /// The flows whose deadlines have come.
    pub(super) due: Vec<Slot>,
    /// The flows that have the tuple of the present packet, where that is in question.
    pub(super) candidates: Vec<Slot>,
    pub(super) allowance: ReplyAllowance,
    /// Whether any module has asked for one of the following, other than a timer for a whole second. Until then they cost
    /// a packet nothing.
    pub(super) has_acted: bool,
    pub(super) answers: Answers,
    pub(super) holds: Holds,
    pub(super) translations: Translations,
    pub(super) timers: Timers,
    /// The packet number at which output was last sent, and the size at which it is sent next.
    sent_before: u64,
    send_at_bytes: usize,
    pub outlet: Outlet,
    pub(super) flows: u64,
    pub(super) evicted: u64,
    /// Segments of a further connection on a tuple that has as many as it may.
    pub(super) tuple_limit_reached: u64,
    pub(super) dropped: Counts,
}

impl Worker {
    /// `limits` are this pipeline's part of the engine's.
    pub(crate) fn new(
        (mut chain, layer, outlet): (Chain, AppLayer, Outlet),
        limits: &Limits,
        (seed, share, redirects): (HashSeed, Share, Arc<Redirects>),
        update_period: u64,
        has_dump: bool,
    ) -> Result<Self, Error> {
        // A packet comes up to a second after its tick, so one more makes the silence long enough.
        let ticks = |timeout: Duration| timeout.as_secs_f64().ceil().min(u32::MAX.into()) as Tick + 1;
        let (decisions, inbox) = mpsc::channel();
        chain.services.effects.mailbox =
            chain.services.policy.may_forward.then_some(Mailbox { decisions, wake: None });
        let mut worker = Self {
            table: FlowTable::new(limits.flows, seed, prefer_huge_pages).ok_or(Error::Memory)?,
            streams: Streams::new(limits, chain.services.policy),
            layer,
            chain,
            needs: Needs::default(),
            prefetcher: Prefetcher::default(),
            timeouts: Timeouts {
                transient: ticks(limits.transient_timeout),
                tcp: ticks(limits.tcp_timeout),
                linger: ticks(limits.linger),
                datagram: ticks(limits.datagram_timeout),
            },
            steady_until: ticks(limits.tcp_timeout),
            update_period,
            period_start: Timestamp::default(),
            has_dump,
            undecided: Vec::new(),
            due: Vec::new(),
            candidates: Vec::new(),
            allowance: ReplyAllowance::new(limits.replies_per_second),
            has_acted: false,
            answers: Answers::default(),
            holds: Holds::new(inbox, limits.held_packets),
            translations: Translations::new(share, redirects),
            timers: Timers::default(),
            sent_before: 0,
            send_at_bytes: outlet.batch_bytes(),
            outlet,
            flows: 0,
            evicted: 0,
            tuple_limit_reached: 0,
            dropped: Counts::default(),
        };
        worker.work_out_needs();
        Ok(worker)
    }

    pub(super) fn work_out_needs(&mut self) {
        let chain = &self.chain;
        let payload = chain.identifies || chain.reads_payload();
        let only_payload = payload
            && !chain.services.policy.is_inline
            && [chain.packets, chain.arrivals, chain.departures].iter().all(|audience| audience.is_empty())
            && !chain.matches_decide()
            && !chain.measures_tcp
            && !self.has_acted;
        let only_parsing = only_payload && !chain.reads_payload() && self.layer.classifier.is_none();
        self.needs = Needs { payload, only_payload, only_parsing };
    }

    /// Borrows what it takes to work on one flow at `position`. Without a packet's `time`, the flow's latest stands in.
    #[inline(always)]
    pub(super) fn open(
        &mut self,
        slot: Slot,
        position: OrderKey,
        time: Option<Timestamp>,
    ) -> (&mut Connection, &mut Streams, Inspector<'_>) {
        let TrackedFlow { flow, tcp, app, .. } = &mut self.table[slot];
        let key = position.flow(flow.serial);
        let moment = Moment { time: time.unwrap_or(flow.last_seen), key, has_packet: time.is_some() };
        let cursor = AppCursor { at: FlowCursor::new(flow, slot, moment), app, chain: &mut self.chain };
        (tcp, &mut self.streams, Inspector { cursor, layer: &mut self.layer })
    }

    /// Waits for all matches, and gives them to the modules.
    pub(super) fn await_matches(&mut self) {
        self.chain.collect_matches(&mut self.table, true);
    }

    #[inline(always)]
    pub(super) fn submit_matches_if_full(&mut self) {
        if self.chain.services.matching.as_ref().is_some_and(|matching| matching.is_full()) {
            self.chain.collect_matches(&mut self.table, false);
        }
    }

    /// Whether a flow has matches to come. It may say yes wrongly, once in 256 epochs, which only costs a wait.
    #[inline(always)]
    pub(super) fn has_matches_to_come(&self, slot: Slot) -> bool {
        self.chain
            .services
            .matching
            .as_ref()
            .is_some_and(|matching| matching.epoch == self.table[slot].app.match_epoch)
    }

    #[inline(always)]
    pub(super) fn has_much_output(&self) -> bool {
        self.chain.services.output.memory() >= self.send_at_bytes
    }

    /// Sends the output on. No later record has a key below `watermark`.
    #[inline(never)]
    pub(super) fn send_output(&mut self, watermark: OrderKey) {
        self.await_matches();
        let output = &mut self.chain.services.output;
        if self.outlet.send(output, watermark) {
            self.sent_before = watermark.number();
        }
        self.send_at_bytes = output.memory() + self.outlet.batch_bytes();
    }

    /// Sends the output on, given that all of this pipeline's packets before `number` are processed.
    #[inline]
    pub(crate) fn flush(&mut self, number: u64) {
        if number > self.sent_before || self.chain.services.output.count() > 0 {
            self.send_output(OrderKey::before(number));
        }
    }

    /// The same, if it is time or if another pipeline may be waiting for its turn.
    #[inline]
    pub(crate) fn flush_if_due(&mut self, number: u64) {
        let may_be_awaited =
            self.chain.is_in_packet_order && self.chain.services.effects.wait_for_turn.is_some();
        if may_be_awaited || number >= self.sent_before + OUTPUT_PACKETS {
            self.send_output(OrderKey::before(number));
        }
    }

    /// Has `wake` called whenever another thread resolves a hold.
    pub(crate) fn wake_with(&mut self, wake: Arc<dyn Fn() + Send + Sync>) {
        if let Some(mailbox) = &mut self.chain.services.effects.mailbox {
            mailbox.wake = Some(wake);
        }
    }

    /// Whether packets may be changed.
    pub(crate) fn rewrites(&self) -> bool {
        self.chain.services.policy.rewrites()
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.chain.services.effects.failure.is_some()
    }

    pub(crate) fn module<M: Module>(&mut self) -> Option<&mut M> {
        self.chain.module()
    }

    /// The totals with the modules, the failure if there was one, and the outlet.
    pub(crate) fn into_totals(self) -> (Report, Option<Error>, Outlet) {
        let mut report = self.report();
        let failure = self.chain.finish(&mut report);
        (report, failure, self.outlet)
    }

    pub(crate) fn report(&self) -> Report {
        let tcp = self.streams.reassembler.counters;
        let mut report = Report {
            flows: self.flows,
            open_flows: self.table.len() as u64,
            dropped: self.dropped.clone(),
            stream_bytes: tcp.stream_bytes,
            pipelines: 1,
            ..Report::default()
        };
        self.layer.report(&self.chain, &mut report);
        self.chain.report(&mut report);
        let mut usage = self.chain.usage();
        if let Some(prefilter) =
            self.layer.classifier.as_ref().and_then(|classifier| classifier.prefilter.as_ref())
        {
            usage.add(prefilter.usage());
        }
        if let Some(failure) = &usage.failure {
            report.warnings.push(format!("{failure}; the CPU has taken over, and no match is lost"));
        }
        for (name, count) in [
            ("device.bytes", usage.bytes),
            ("device.bytes_in_place", usage.bytes_in_place),
            ("device.failures", usage.failure.is_some().into()),
            ("device.overflows", usage.overflows),
            ("device.retreats", usage.retreats),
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
