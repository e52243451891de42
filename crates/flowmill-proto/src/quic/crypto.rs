//! The frames of an Initial packet, and the stream that its CRYPTO frames form (RFC 9000, 19).

use super::packet::{counted, varint};
use crate::common::wire::{Reader, Short};

/// Hellos with post-quantum keys and a ticket reach about a tenth of this.
const MAX_STREAM: usize = 32 << 10;
const MAX_HOLES: usize = 256;

#[derive(Default)]
pub(super) struct CryptoStream {
    pub bytes: Vec<u8>,
    /// The stretches that have come, sorted and apart.
    received: Vec<(usize, usize)>,
}

impl CryptoStream {
    /// All from the start to the first hole.
    pub(super) fn start(&self) -> &[u8] {
        &self.bytes[..self.received.first().filter(|first| first.0 == 0).map_or(0, |first| first.1)]
    }

    /// Takes a packet's frames. Google's versions give CRYPTO another number.
    pub(super) fn add_frames(&mut self, frames: &[u8], is_google: bool) -> Result<(), Short> {
        let mut frames = Reader(frames);
        loop {
            frames = frames.at(frames.0.iter().position(|&padding| padding != 0).unwrap_or(usize::MAX));
            match frames.u8() {
                Err(Short) => return Ok(()),
                Ok(0x01) => {}
                Ok(kind @ (0x02 | 0x03)) => {
                    let ranges = varint(&mut frames).and(varint(&mut frames)).and(varint(&mut frames))?;
                    let numbers = 1 + 2 * ranges + if kind == 0x03 { 3 } else { 0 };
                    (0..numbers).try_for_each(|_| varint(&mut frames).map(drop))?;
                }
                Ok(kind) if kind == 0x06 || kind == 0x08 && is_google => {
                    let offset = varint(&mut frames)?.try_into().or(Err(Short))?;
                    self.add(offset, counted(&mut frames)?)?;
                }
                // Only a close may stand here besides, and nothing of use follows it.
                Ok(_) => return Ok(()),
            }
        }
    }

    fn add(&mut self, start: usize, bytes: &[u8]) -> Result<(), Short> {
        let end = start.saturating_add(bytes.len());
        if end > MAX_STREAM || self.received.len() > MAX_HOLES {
            return Err(Short);
        }
        self.bytes.resize(self.bytes.len().max(end), 0);
        let touched = self.received.partition_point(|old| old.1 < start)
            ..self.received.partition_point(|old| old.0 <= end);
        // The bytes that came first stand.
        let mut at = start;
        for &(from, to) in self.received[touched.clone()].iter().chain([&(end, end)]) {
            if at < from {
                self.bytes[at..from].copy_from_slice(&bytes[at - start..from - start]);
            }
            at = at.max(to);
        }
        let joined = self.received[touched.clone()]
            .iter()
            .fold((start, end), |all, old| (all.0.min(old.0), all.1.max(old.1)));
        self.received.splice(touched, [joined]);
        Ok(())
    }
}
