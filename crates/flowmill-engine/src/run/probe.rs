//! A pipeline's first stages on their own, so that `flowmill profile` can time them. It is not stable.

use std::hint::black_box;

use flowmill_capture::{BATCH, PcapFile, Read};
use flowmill_ring::Idle;

use super::Control;
use super::dispatch::Dispatcher;
use super::merge::Merger;
use crate::api::detector::Sequel;
use crate::monitor::Post;
use crate::stages::front::{Intake, Job, Second, Share};
use crate::stages::sinks::Sinks;
use crate::{Builder, Dispatch, Error};

/// A number of equal shares of the flows that every small number of pipelines divides.
pub const SHARES: usize = 5040;

/// The last stage that is run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Upto {
    /// Finding the records.
    Read,
    /// Decoding and defragmentation.
    Decode,
    /// Choosing each packet's pipeline.
    Dispatch,
    /// Sending it over a ring to another thread.
    Ring,
}

/// Counts packets by their shares, or all under one.
struct Tally(Vec<u64>);

impl Intake for Tally {
    #[inline(always)]
    fn packet(&mut self, job: Job) {
        let share = if self.0.len() == 1 { 0 } else { job.headers.key.share(SHARES) };
        self.0[share] += 1;
        black_box(&job);
    }

    fn datagram(&mut self, _: &[u8], job: Job, _: &[u8]) {
        self.packet(job);
    }

    fn tick(&mut self, _: &[u8], _: u64, _: Second) {}
}

fn over_ring(builder: &Builder, source: PcapFile) -> Option<Error> {
    let control = &Control::new(builder);
    let mut dispatcher = Dispatcher::new(Dispatch::Hash, builder.seed, control);
    let (mut inbox, _) = dispatcher.add_pipeline(Merger::new(control).outlet(&Sinks::default()));
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let (mut items, mut idle) = (Vec::new(), Idle::default());
            while !inbox.is_finished() {
                if inbox.pop_into(&mut items, BATCH) == 0 {
                    idle.wait()
                } else {
                    idle.reset()
                }
                black_box(&mut items).clear();
            }
        });
        dispatcher.run(source, builder.front(Share::ALL), Post::new(None)).1
    })
}

/// Runs the stages on the calling thread. Up to [`Upto::Dispatch`], it returns the packets in each of the [`SHARES`].
pub fn front(builder: &Builder, mut source: PcapFile, last: Upto) -> Result<Vec<u64>, Error> {
    if last == Upto::Ring {
        return over_ring(builder, source).map_or(Ok(Vec::new()), Err);
    }
    let (mut front, mut records) = (builder.front(Share::ALL), Vec::new());
    let mut tally = Tally(vec![0; if last == Upto::Dispatch { SHARES } else { 1 }]);
    loop {
        match source.read(&mut records)? {
            Read::Batch(block) if last != Upto::Read => front.admit_all(&records, block.bytes(), &mut tally),
            Read::End => return Ok(tally.0),
            _ => {}
        }
    }
}

/// Keeps parsers that nobody reads from following their flows for a handover, so that identification runs alone.
pub fn without_handovers(mut builder: Builder) -> Builder {
    for (described, _) in builder.parsers.iter_mut().filter(|parser| parser.0.sequel == Sequel::Parsed) {
        described.sequel = Sequel::Nothing;
    }
    builder
}
