//! One pipeline inside the user's own I/O loop.

use std::collections::HashMap;
use std::fmt;

use flowmill_capture::{Buffer, Frame, Reply};
use flowmill_flow::DatagramId;
use flowmill_packet::{Skip, Timestamp, amend_fragment};

use crate::stages::front::{Intake, Job, Share};
use crate::stages::output::{Key, Output};
use crate::stages::sinks::Sinks;
use crate::stages::sorter::{Joined, Sorted, Sorter};
use crate::stages::worker::{Outlet, Worker};
use crate::{Builder, Error, Module, Report};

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
    sorter: Sorter,
    worker: Worker<Direct>,
    /// How many frames the caller holds for each datagram.
    held: HashMap<DatagramId, usize>,
    released: Vec<(Ticket, Outcome)>,
    /// The fragments that [`forward`](Self::forward) holds.
    kept: HashMap<Ticket, Vec<Vec<u8>>>,
    /// The datagram that the latest frame completed.
    joined: Option<Box<Joined>>,
    /// The length of the latest frame without the padding that has taken the place of bytes cut from it.
    len: usize,
    replies: Vec<Reply>,
}

/// Writes output as soon as it is made.
struct Direct {
    sinks: Sinks,
}

impl Outlet for Direct {
    fn send(&mut self, output: &mut Output, _: Key) {
        if output.len() > 0 {
            self.sinks.write(output.records());
        }
        output.clear();
    }
}

impl fmt::Debug for Pipeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pipeline").field("report", &self.report()).finish_non_exhaustive()
    }
}

impl Pipeline {
    pub(crate) fn new(mut builder: Builder) -> Result<Self, Error> {
        builder.policy.may_forward = true;
        builder.check()?;
        let mut sorter = Sorter::new(builder.front(Share::ALL), builder.link, builder.policy, Share::ALL);
        sorter.front.accepts_offloaded = builder.policy.is_inline;
        let worker = builder.worker(Share::ALL)?(Direct { sinks: builder.sinks })?;
        Ok(Self {
            sorter,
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
        let (mut frame, number) = (Frame::new(Buffer::Lent(frame), time), self.sorter.front.next_number());
        let sorted = self.sorter.sort(&mut frame);
        self.catch_up(number);
        let outcome = match sorted {
            Sorted::Packet(job) => self.judge(job, &mut frame),
            Sorted::Stray(reason) => self.strays(reason, 1),
            Sorted::Elsewhere(_) => Outcome::Pass,
            Sorted::Held(id) => {
                *self.held.entry(id).or_default() += 1;
                Outcome::Held(Ticket(id))
            }
            Sorted::Completed(id, joined) => {
                let frames = 1 + self.held.remove(&id).unwrap_or(0);
                let outcome = match joined {
                    Ok(mut joined) => {
                        let outcome =
                            self.judge(joined.job, &mut Frame::new(Buffer::Lent(&mut joined.bytes), time));
                        self.joined = Some(joined);
                        self.amend(&mut frame.bytes);
                        outcome
                    }
                    Err(reason) => self.strays(reason, frames),
                };
                self.released.push((Ticket(id), outcome));
                outcome
            }
        };
        self.len = frame.bytes.len();
        self.worker.flush(self.sorter.front.next_number());
        outcome
    }

    fn judge(&mut self, job: Job, frame: &mut Frame<'_>) -> Outcome {
        self.worker.packet(job);
        self.worker.run_staged(std::slice::from_mut(frame));
        self.replies.append(&mut frame.replies);
        if frame.is_dropped { Outcome::Drop } else { Outcome::Pass }
    }

    fn strays(&mut self, reason: Skip, frames: usize) -> Outcome {
        if self.sorter.drops(reason, frames) && !self.sorter.policy.is_dry_run {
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
        if let Some(second) = self.sorter.take_tick() {
            self.worker.enter_second(number, second.tick, second.start);
        }
        while let Some((id, reason)) = self.sorter.pop_settled() {
            let frames = self.held.remove(&id).unwrap_or(0);
            let outcome = self.strays(reason, frames);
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
        if let Some(joined) = self.joined.as_ref().filter(|_| self.sorter.policy.rewrites()) {
            amend_fragment(self.sorter.link, fragment, &joined.first, &joined.bytes);
        }
    }

    /// Moves the clock on without a frame, so that flows time out on a silent link.
    pub fn advance(&mut self, now: Timestamp) {
        self.sorter.advance(now);
        self.catch_up(self.sorter.front.next_number());
        self.released.iter().for_each(|(ticket, _)| drop(self.kept.remove(ticket)));
        self.worker.flush(self.sorter.front.next_number());
    }

    /// The pipeline's instance of the module `M`.
    pub fn module<M: Module>(&mut self) -> Option<&mut M> {
        self.worker.module()
    }

    /// Whether a module, the matcher or a writer has failed. [`finish`](Self::finish) gives the error.
    pub fn has_failed(&self) -> bool {
        self.worker.has_failed() || self.worker.outlet.sinks.has_failed()
    }

    /// The totals so far, without the modules.
    pub fn report(&self) -> Report {
        let mut report = self.worker.report();
        report.absorb(self.sorter.report());
        report.absorb(self.worker.outlet.sinks.report());
        report
    }

    /// Ends every flow and returns the totals. Fragments that are still held count as dropped.
    pub fn finish(mut self) -> Result<Report, Error> {
        self.sorter.give_up_all();
        self.catch_up(self.sorter.front.next_number());
        self.worker.end_all_flows();
        let (mut report, failure, mut outlet) = self.worker.into_totals();
        report.absorb(self.sorter.report());
        report.absorb(outlet.sinks.report());
        failure.or(outlet.sinks.finish().err()).map_or(Ok(report), Err)
    }
}
