//! One pipeline inside the user's own I/O loop.

use flowmill_capture::Record;
use flowmill_flow::{DatagramId, Tick};
use flowmill_packet::{LinkType, Timestamp};

use crate::stages::front::{Admitted, Front, Intake, Job, Share};
use crate::stages::output::{Key, Output};
use crate::stages::sinks::Sinks;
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
    front: Front,
    inner: Inner,
    link: LinkType,
}

struct Inner {
    worker: Worker<Inline>,
    released: Vec<(Ticket, Outcome)>,
}

/// Writes output as soon as it is made.
struct Inline {
    sinks: Sinks,
    failure: Option<Error>,
}

impl Outlet for Inline {
    fn send(&mut self, output: &mut Output, _: Key) {
        if output.len() > 0
            && let Err(error) = self.sinks.write(output.records())
        {
            self.failure.get_or_insert(error);
        }
        output.clear();
    }
}

impl Pipeline {
    pub(crate) fn new(mut builder: Builder) -> Result<Self, Error> {
        builder.check()?;
        let (front, worker) = (builder.front(Share::ALL), builder.worker(Share::ALL)?);
        let worker = worker(Inline { sinks: builder.sinks, failure: None })?;
        Ok(Self { front, inner: Inner { worker, released: Vec::new() }, link: builder.link })
    }

    /// Inspects a frame, matching included, and says what to do with it.
    ///
    /// Send on what is in `frame` afterwards: it is lent mutably so that modules may rewrite it.
    pub fn feed(&mut self, time: Timestamp, frame: &mut [u8]) -> Outcome {
        let len = frame.len().min(u32::MAX as usize) as u32;
        let record = Record { time, offset: 0, len, wire_len: len, link: self.link };
        self.inner.released.clear();
        let dropped = self.inner.worker.dropped();
        let admitted = self.front.admit(&record, frame, &mut self.inner);
        self.inner.worker.run_staged(frame);
        self.inner.worker.flush(self.front.next_number());
        match admitted {
            Admitted::Held(id) => Outcome::Held(Ticket(id)),
            Admitted::Completed(id) => {
                let outcome = self.outcome_since(dropped);
                self.inner.released.push((Ticket(id), outcome));
                outcome
            }
            Admitted::Plain => self.outcome_since(dropped),
        }
    }

    fn outcome_since(&self, dropped: u64) -> Outcome {
        if self.inner.worker.dropped() > dropped { Outcome::Drop } else { Outcome::Pass }
    }

    /// The held fragments that the latest [`feed`](Self::feed) or [`advance`](Self::advance) decided.
    /// Those of a datagram that never completed are dropped.
    pub fn released(&self) -> &[(Ticket, Outcome)] {
        &self.inner.released
    }

    /// Moves the clock on without a frame, so that flows time out on a silent link.
    pub fn advance(&mut self, now: Timestamp) {
        self.inner.released.clear();
        self.front.advance(now, &[], &mut self.inner);
        self.inner.worker.flush(self.front.next_number());
    }

    /// The pipeline's instance of the module `M`.
    pub fn module<M: Module>(&mut self) -> Option<&mut M> {
        self.inner.worker.module()
    }

    /// Whether a module, the matcher or a writer has failed. [`finish`](Self::finish) gives the error.
    pub fn has_failed(&self) -> bool {
        self.inner.worker.has_failed() || self.inner.worker.outlet.failure.is_some()
    }

    /// Ends every flow and returns the totals.
    pub fn finish(self) -> Result<Report, Error> {
        let (mut report, mut outlet) = self.inner.worker.finish()?;
        report.absorb(self.front.finish());
        outlet.sinks.report(&mut report);
        outlet.failure.map_or_else(|| outlet.sinks.finish(), Err)?;
        Ok(report)
    }
}

impl Intake for Inner {
    fn packet(&mut self, job: Job) {
        self.worker.packet(job);
    }

    fn datagram(&mut self, block: &[u8], job: Job, frame: &[u8]) {
        self.worker.datagram(block, job, frame);
    }

    fn tick(&mut self, block: &[u8], number: u64, now: Tick) {
        self.worker.tick(block, number, now);
    }

    fn fragments_settled(&mut self, id: DatagramId, passed: bool) {
        self.released.push((Ticket(id), if passed { Outcome::Pass } else { Outcome::Drop }));
    }
}
