//! Feeding a pipeline many frames at once.

use flowmill_capture::Frame;

use super::{Outcome, Pipeline};
use crate::batch::{Batch, Passage};
use crate::ingress::Triaged;

impl Pipeline {
    /// Inspects `frames`, and leaves in their place those that now have their verdicts. Send
    /// [what is to go out](Frame::outgoing) of each, in order.
    ///
    /// With many flows this is much faster than a call for each frame, since it loads what the next frames need.
    /// A fragment, or a frame of a held flow, is kept as a copy and comes back from a later call. While there is nothing
    /// to feed, call [`advance`](Self::advance) and take what is [unparked](Self::unparked).
    pub fn forward_batch<'a>(&mut self, frames: &mut Vec<Frame<'a>>) {
        let arrived = std::mem::replace(frames, Vec::with_capacity(frames.len()));
        let latest = arrived.last().map(|frame| frame.time);
        let mut batch: Batch<'a> = Batch::with_capacity(arrived.len());
        self.forget_latest();
        frames.append(&mut std::mem::take(&mut self.unparked));
        for mut frame in arrived {
            frame.parked = None;
            self.triage.advance(frame.time);
            if self.triage.has_new_second() {
                self.run(&mut batch, frames);
                self.catch_up();
            }
            self.add(frame, &mut batch, frames);
        }
        self.run(&mut batch, frames);
        self.catch_up();
        if let Some(now) = latest {
            self.poll(now);
        }
        frames.append(&mut std::mem::take(&mut self.unparked));
        self.flush_if_due();
    }

    /// Puts a frame in the batch, unless it must wait or is `decided` already.
    #[inline]
    fn add<'a>(&mut self, mut frame: Frame<'a>, batch: &mut Batch<'a>, decided: &mut Vec<Frame<'a>>) {
        let (frames, reason) = match self.triage.triage(&mut frame) {
            Triaged::Packet(packet) => return batch.push(packet, frame),
            Triaged::Elsewhere(_) => return decided.push(frame),
            Triaged::Held(id) => return self.incomplete.entry(id).or_default().push(frame.into_owned()),
            Triaged::Skipped(reason) => {
                let is_dropped = self.decide_skipped(reason, 1) == Outcome::Drop;
                return decided.push(Frame { is_dropped, ..frame });
            }
            Triaged::Completed(id, datagram) => {
                let mut fragments: Vec<Frame<'a>> = self.incomplete.remove(&id).unwrap_or_default();
                fragments.push(frame);
                match datagram {
                    Ok(datagram) => return batch.push_datagram(datagram, fragments),
                    Err(reason) => (fragments, reason),
                }
            }
        };
        let is_dropped = self.decide_skipped(reason, frames.len()) == Outcome::Drop;
        decided.extend(frames.into_iter().map(|frame| Frame { is_dropped, ..frame }));
    }

    fn run<'a>(&mut self, batch: &mut Batch<'a>, decided: &mut Vec<Frame<'a>>) {
        batch.run(&mut self.worker, |passage| match passage {
            Passage::Decided(frame) => decided.push(frame),
            Passage::Parked(number, carrier) => _ = self.parked.insert(number, carrier.into_owned()),
        });
    }
}
