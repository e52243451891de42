//! Pipelines inside the user's own I/O loop.

mod batches;
mod group;

use std::collections::HashMap;
use std::fmt;

use flowmill_capture::{Frame, Reply};
use flowmill_core::{Error, Module, Report};
use flowmill_flow::DatagramId;
use flowmill_packet::{Fragment, Skip, Timestamp, amend_fragment};

use crate::batch::{Carrier, Parked};
use crate::builder::Builder;
use crate::ingress::{DecodedPacket, FrameTriage, JoinedDatagram, NUMBER_NANOS, Share, Triaged};
use crate::output::{Outlet, Sinks};
use crate::pipeline::Worker;
use crate::run::log_warnings;
pub use group::Steerer;

/// How many nanoseconds of packet time a pipeline lets pass between its visits to an output that it shares.
const SHARED_OUTPUT_NANOS: u64 = 50_000_000;

/// What to do with a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// Send it on. Frames that belong to no flow, such as ARP, pass too.
    Pass,
    /// Discard it.
    Drop,
    /// Keep it: it is a fragment, and [`Pipeline::released`] will give this ticket with a decision.
    Held(Ticket),
    /// Discard it: a module [holds](flowmill_core::Context::hold) its flow, and the pipeline has made a copy, which
    /// [`Pipeline::unparked`] will give.
    Parked,
}

/// Stands for the held fragments of one datagram.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Ticket(DatagramId);

/// A pipeline that is fed one frame at a time on the caller's thread.
pub struct Pipeline {
    triage: FrameTriage,
    worker: Worker,
    /// How many frames the caller holds for each datagram.
    held: HashMap<DatagramId, usize>,
    released: Vec<(Ticket, Outcome)>,
    /// The fragments that [`forward`](Self::forward) holds.
    kept: HashMap<Ticket, Vec<Vec<u8>>>,
    /// The datagrams that have just been decided, each with its first fragment.
    joined: Vec<(Fragment, Vec<u8>)>,
    /// The fragments that have come in batches and wait for the rest of their datagrams.
    incomplete: HashMap<DatagramId, Vec<Frame<'static>>>,
    parked: Parked<'static>,
    /// By their numbers, the parked datagrams whose fragments the caller holds.
    parked_datagrams: HashMap<u64, (Ticket, Fragment)>,
    /// Copies of earlier frames that now have their verdicts.
    unparked: Vec<Frame<'static>>,
    /// The output is sent on once this packet number is reached, and then again after so many more.
    flush_at: u64,
    flush_period: u64,
    /// The length of the latest frame without the padding that has taken the place of bytes cut from it.
    len: usize,
    replies: Vec<Reply>,
}

impl fmt::Debug for Pipeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pipeline").field("report", &self.report()).finish_non_exhaustive()
    }
}

impl Builder {
    /// Makes one pipeline to feed from your own loop. No thread is started. For more than one, call
    /// [`into_pipelines`](Self::into_pipelines).
    pub fn into_pipeline(mut self) -> Result<Pipeline, Error> {
        if let Some(count @ 2..) = self.pipelines {
            return Err(Error::Config(format!(
                "`into_pipeline` makes one pipeline, not {count}; call `into_pipelines`"
            )));
        }
        self.policy.may_forward = true;
        self.check()?;
        let parts = self.worker_parts(Share::ALL)?;
        let outlet = Outlet::direct(std::mem::take(&mut self.sinks));
        Ok(Pipeline::new(&self, parts.assemble(outlet)?, None))
    }
}

impl Pipeline {
    /// It has a `share` if it is one of several.
    fn new(builder: &Builder, worker: Worker, share: Option<Share>) -> Self {
        let mut triage = builder.triage(builder.link, Share::ALL, builder.policy.is_inline);
        triage.numbered_as = share;
        Self {
            triage,
            worker,
            held: HashMap::new(),
            released: Vec::new(),
            kept: HashMap::new(),
            joined: Vec::new(),
            incomplete: HashMap::new(),
            parked: Parked::default(),
            parked_datagrams: HashMap::new(),
            unparked: Vec::new(),
            flush_at: 0,
            flush_period: share.map_or(0, |share| SHARED_OUTPUT_NANOS / NUMBER_NANOS * share.count as u64),
            len: 0,
            replies: Vec::new(),
        }
    }

    /// Inspects a frame, and calls `send` with each frame that is now to be sent on, in order.
    ///
    /// That is the frame itself, as the modules have left it, unless it is dropped. A fragment is copied, and sent
    /// with the one that completes its datagram. To hold fragments without a copy, use only [`feed`](Self::feed).
    /// Frames that were [parked](Outcome::Parked) are sent too, whichever way they go.
    pub fn forward(&mut self, time: Timestamp, frame: &mut [u8], mut send: impl FnMut(&[u8])) -> Outcome {
        let outcome = self.feed(time, frame);
        if let Outcome::Held(ticket) = outcome {
            self.kept.entry(ticket).or_default().push(frame.into());
        }
        for (ticket, outcome) in &self.released {
            for mut fragment in
                self.kept.remove(ticket).filter(|_| *outcome == Outcome::Pass).unwrap_or_default()
            {
                self.amend(&mut fragment);
                send(&fragment);
            }
        }
        for mut earlier in self.unparked.drain(..) {
            self.replies.append(&mut earlier.replies);
            if !earlier.is_dropped {
                send(&earlier.bytes);
            }
        }
        if outcome == Outcome::Pass {
            send(&frame[..self.len]);
        }
        outcome
    }

    /// Inspects a frame, matching included, and says what to do with it.
    ///
    /// Send on what is in `frame` afterwards, since modules may rewrite it. Where bytes were cut from a TCP
    /// segment, zeros pad it to its length. Send any fragments that it has [released](Self::released) first, and
    /// any frames that it has [unparked](Self::unparked).
    pub fn feed(&mut self, time: Timestamp, frame: &mut [u8]) -> Outcome {
        let mut frame = Frame::new(frame, time);
        self.forget_latest();
        self.triage.advance(time);
        self.catch_up();
        self.poll(time);
        let outcome = match self.triage.triage(&mut frame) {
            Triaged::Packet(packet) => self.inspect(packet, &mut frame),
            Triaged::Skipped(reason) => self.decide_skipped(reason, 1),
            Triaged::Elsewhere(_) => Outcome::Pass,
            Triaged::Held(id) => {
                *self.held.entry(id).or_default() += 1;
                Outcome::Held(Ticket(id))
            }
            Triaged::Completed(id, joined) => {
                let frames = 1 + self.held.remove(&id).unwrap_or(0);
                let outcome = match joined {
                    Ok(joined) => self.inspect_datagram(Ticket(id), *joined, &mut frame),
                    Err(reason) => self.decide_skipped(reason, frames),
                };
                if !matches!(outcome, Outcome::Held(_)) {
                    self.released.push((Ticket(id), outcome));
                }
                outcome
            }
        };
        self.len = frame.bytes.len();
        if let Some(number) = frame.parked {
            self.parked.insert(number.get(), Carrier::Whole(frame.into_owned()));
        }
        self.catch_up();
        self.poll(time);
        self.flush_if_due();
        outcome
    }

    fn inspect(&mut self, packet: DecodedPacket, frame: &mut Frame<'_>) -> Outcome {
        self.worker.process(&[packet], std::slice::from_mut(frame));
        self.replies.append(&mut frame.replies);
        outcome_of(frame)
    }

    fn inspect_datagram(&mut self, ticket: Ticket, joined: JoinedDatagram, last: &mut Frame<'_>) -> Outcome {
        let JoinedDatagram { packet, mut bytes, first } = joined;
        let outcome = self.inspect(packet, &mut Frame::new(&mut bytes[..], packet.time));
        if outcome == Outcome::Parked {
            self.parked_datagrams.insert(packet.number, (ticket, first));
            return Outcome::Held(ticket);
        }
        self.joined.push((first, bytes));
        self.amend(&mut last.bytes);
        outcome
    }

    fn decide_skipped(&mut self, reason: Skip, frames: usize) -> Outcome {
        if self.triage.drops(reason, frames) && !self.triage.policy.is_dry_run {
            Outcome::Drop
        } else {
            Outcome::Pass
        }
    }

    /// Forgets what the latest call has left for its caller to read.
    #[inline]
    fn forget_latest(&mut self) {
        self.released.clear();
        self.replies.clear();
        self.joined.clear();
    }

    /// Acts on a second that has begun, and on the datagrams that have been given up.
    #[inline]
    fn catch_up(&mut self) {
        if let Some(second) = self.triage.take_second() {
            self.worker.enter_second(self.triage.next_number(), second);
        }
        while let Some((id, reason)) = self.triage.pop_abandoned() {
            let copies = self.incomplete.remove(&id).unwrap_or_default();
            let frames = self.held.remove(&id).unwrap_or(0) + copies.len();
            let outcome = self.decide_skipped(reason, frames);
            self.released.push((Ticket(id), outcome));
            self.unparked.extend(
                copies.into_iter().map(|frame| Frame { is_dropped: outcome == Outcome::Drop, ..frame }),
            );
        }
    }

    /// Acts on the timers and holds that are due.
    #[inline]
    fn poll(&mut self, now: Timestamp) {
        self.worker.poll(self.triage.next_number(), || now);
        for (number, mut decided) in self.worker.take_unparked() {
            if let Some(carrier) = self.parked.remove(&number) {
                carrier.conclude(decided, true, |frame| self.unparked.push(frame));
            } else if let Some((ticket, first)) = self.parked_datagrams.remove(&number) {
                self.released.push((ticket, outcome_of(&decided)));
                self.replies.append(&mut decided.replies);
                self.joined.push((first, decided.bytes.into_vec()));
            }
        }
    }

    #[inline]
    fn flush_if_due(&mut self) {
        let number = self.triage.next_number();
        if number >= self.flush_at {
            self.worker.flush(number);
            self.flush_at = number + self.flush_period;
        }
    }

    /// Takes the copies of earlier frames that have had their verdicts since the last call, in order. Send
    /// [what is to go out](Frame::outgoing) of each.
    pub fn unparked(&mut self) -> impl Iterator<Item = Frame<'static>> {
        self.unparked.drain(..)
    }

    /// The held fragments that the latest [`feed`](Self::feed) or [`advance`](Self::advance) decided.
    /// Those of a datagram that never completed are dropped.
    pub fn released(&self) -> &[(Ticket, Outcome)] {
        &self.released
    }

    /// The resets and ICMP errors that the latest frame calls for. Send each the way that it says.
    pub fn replies(&self) -> &[Reply] {
        &self.replies
    }

    /// Gives a fragment that has just been released its part of what modules changed in its datagram, and
    /// where fragments overlap, the bytes that were inspected. Call it for each before sending it on.
    pub fn amend(&self, fragment: &mut [u8]) {
        for (first, datagram) in self.joined.iter().filter(|_| self.triage.policy.rewrites()) {
            amend_fragment(self.triage.link, fragment, first, datagram);
        }
    }

    /// Moves the clock on without a frame, so that flows time out, timers fire and holds end on a silent link.
    pub fn advance(&mut self, now: Timestamp) {
        self.forget_latest();
        self.triage.advance(now);
        self.catch_up();
        self.poll(now);
        for (ticket, outcome) in &self.released {
            for mut fragment in
                self.kept.remove(ticket).filter(|_| *outcome == Outcome::Pass).unwrap_or_default()
            {
                self.amend(&mut fragment);
                self.unparked.push(Frame::new(fragment, now));
            }
        }
        self.worker.flush(self.triage.next_number());
    }

    /// The pipeline's instance of the module `M`.
    pub fn module<M: Module>(&mut self) -> Option<&mut M> {
        self.worker.module()
    }

    /// Whether a module, the matcher or a writer has failed. [`finish`](Self::finish) gives the error.
    pub fn has_failed(&self) -> bool {
        self.worker.has_failed() || self.worker.outlet.has_failed()
    }

    /// The totals so far, without the modules.
    pub fn report(&self) -> Report {
        let mut report = self.worker.report();
        report.absorb(self.triage.report());
        report.absorb(self.worker.outlet.sinks().map(Sinks::report).unwrap_or_default());
        report
    }

    /// Ends every flow and returns the totals. Fragments that are still held count as dropped.
    pub fn finish(mut self) -> Result<Report, Error> {
        self.triage.give_up_all();
        self.catch_up();
        self.worker.end_all_flows();
        let (mut report, failure, outlet) = self.worker.into_totals();
        let mut sinks = outlet.into_sinks().unwrap_or_default();
        report.absorb(self.triage.report());
        report.absorb(sinks.report());
        log_warnings(&report);
        failure.or(sinks.finish().err()).map_or(Ok(report), Err)
    }
}

fn outcome_of(frame: &Frame<'_>) -> Outcome {
    match frame.parked {
        Some(_) => Outcome::Parked,
        None if frame.is_dropped => Outcome::Drop,
        None => Outcome::Pass,
    }
}
