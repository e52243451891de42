//! One pipeline inside the user's own I/O loop.

use std::collections::HashMap;
use std::fmt;

use flowmill_capture::{Buffer, Frame, Reply};
use flowmill_core::{Error, Module, Report};
use flowmill_flow::DatagramId;
use flowmill_packet::{Skip, Timestamp, amend_fragment};

use crate::builder::Builder;
use crate::ingress::{DecodedPacket, FrameTriage, JoinedDatagram, Share, Triaged};
use crate::output::{Outlet, Sinks};
use crate::pipeline::Worker;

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
    /// The datagram that the latest frame completed.
    joined: Option<Box<JoinedDatagram>>,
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
    /// Makes one pipeline to feed from your own loop. No thread is started.
    pub fn into_pipeline(self) -> Result<Pipeline, Error> {
        Pipeline::new(self)
    }
}

impl Pipeline {
    fn new(mut builder: Builder) -> Result<Self, Error> {
        builder.policy.may_forward = true;
        builder.check()?;
        let triage = builder.triage(builder.link, Share::ALL, builder.policy.is_inline);
        let worker = builder.worker_parts(Share::ALL)?.assemble(Outlet::direct(builder.sinks))?;
        Ok(Self {
            triage,
            worker,
            held: HashMap::new(),
            released: Vec::new(),
            kept: HashMap::new(),
            joined: None,
            len: 0,
            replies: Vec::new(),
        })
    }

    /// Inspects a frame, and calls `send` with each frame that is now to be sent on, in order.
    ///
    /// That is the frame itself, as the modules have left it, unless it is dropped. A fragment is copied, and sent
    /// with the one that completes its datagram. To hold fragments without a copy, use only [`feed`](Self::feed).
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
        if outcome == Outcome::Pass {
            send(&frame[..self.len]);
        }
        outcome
    }

    /// Inspects a frame, matching included, and says what to do with it.
    ///
    /// Send on what is in `frame` afterwards, since modules may rewrite it. Where bytes were cut from a TCP
    /// segment, zeros pad it to its length. Send any fragments that it has [released](Self::released) first.
    pub fn feed(&mut self, time: Timestamp, frame: &mut [u8]) -> Outcome {
        let mut frame = Frame::new(Buffer::Lent(frame), time);
        let number = self.triage.next_number();
        let triaged = self.triage.triage(&mut frame);
        self.catch_up(number);
        let outcome = match triaged {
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
                    Ok(mut joined) => {
                        let outcome = self
                            .inspect(joined.packet, &mut Frame::new(Buffer::Lent(&mut joined.bytes), time));
                        self.joined = Some(joined);
                        self.amend(&mut frame.bytes);
                        outcome
                    }
                    Err(reason) => self.decide_skipped(reason, frames),
                };
                self.released.push((Ticket(id), outcome));
                outcome
            }
        };
        self.len = frame.bytes.len();
        self.worker.flush(self.triage.next_number());
        outcome
    }

    fn inspect(&mut self, packet: DecodedPacket, frame: &mut Frame<'_>) -> Outcome {
        self.worker.process(&[packet], std::slice::from_mut(frame));
        self.replies.append(&mut frame.replies);
        if frame.is_dropped { Outcome::Drop } else { Outcome::Pass }
    }

    fn decide_skipped(&mut self, reason: Skip, frames: usize) -> Outcome {
        if self.triage.drops(reason, frames) && !self.triage.policy.is_dry_run {
            Outcome::Drop
        } else {
            Outcome::Pass
        }
    }

    /// Acts on what the clock has done before the packet `number`.
    #[inline]
    fn catch_up(&mut self, number: u64) {
        self.released.clear();
        self.replies.clear();
        self.joined = None;
        if let Some(second) = self.triage.take_second() {
            self.worker.enter_second(number, second);
        }
        while let Some((id, reason)) = self.triage.pop_abandoned() {
            let frames = self.held.remove(&id).unwrap_or(0);
            let outcome = self.decide_skipped(reason, frames);
            self.released.push((Ticket(id), outcome));
        }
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
        if let Some(joined) = self.joined.as_ref().filter(|_| self.triage.policy.rewrites()) {
            amend_fragment(self.triage.link, fragment, &joined.first, &joined.bytes);
        }
    }

    /// Moves the clock on without a frame, so that flows time out on a silent link.
    pub fn advance(&mut self, now: Timestamp) {
        self.triage.advance(now);
        self.catch_up(self.triage.next_number());
        self.released.iter().for_each(|(ticket, _)| drop(self.kept.remove(ticket)));
        self.worker.flush(self.triage.next_number());
    }

    /// The pipeline's instance of the module `M`.
    pub fn module<M: Module>(&mut self) -> Option<&mut M> {
        self.worker.module()
    }

    /// Whether a module, the matcher or a writer has failed. [`finish`](Self::finish) gives the error.
    pub fn has_failed(&self) -> bool {
        self.worker.has_failed() || self.worker.outlet.sinks().is_some_and(Sinks::has_failed)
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
        self.catch_up(self.triage.next_number());
        self.worker.end_all_flows();
        let (mut report, failure, outlet) = self.worker.into_totals();
        let mut sinks = outlet.into_sinks().unwrap_or_default();
        report.absorb(self.triage.report());
        report.absorb(sinks.report());
        failure.or(sinks.finish().err()).map_or(Ok(report), Err)
    }
}
