//! Frames with their times, and the pcap file that holds them.

use std::time::Duration;

use crate::Frame;

/// A frame as it was captured.
#[derive(Clone, Debug)]
pub struct Packet {
    /// The time since 1970.
    pub time: Duration,
    /// The captured bytes.
    pub frame: Frame,
    /// The length on the wire.
    pub wire_len: usize,
}

/// Packets that follow each other by ten microseconds, unless told to wait.
#[derive(Clone, Debug)]
pub struct Capture {
    /// In the order of capture.
    pub packets: Vec<Packet>,
    /// The number of the link type.
    pub link: u32,
    now: Duration,
}

impl Capture {
    /// A capture of these Ethernet frames, from 2026-01-01T00:00:00Z.
    pub fn of(frames: impl IntoIterator<Item = Frame>) -> Self {
        Self { packets: Vec::new(), link: 1, now: Duration::from_secs(1_767_225_600) }.then(frames)
    }

    /// Adds frames.
    pub fn then(mut self, frames: impl IntoIterator<Item = Frame>) -> Self {
        for frame in frames {
            self.packets.push(Packet { time: self.now, wire_len: frame.len(), frame });
            self.now += Duration::from_micros(10);
        }
        self
    }

    /// Lets time pass.
    pub fn wait(self, seconds: u64) -> Self {
        Self { now: self.now + Duration::from_secs(seconds), ..self }
    }

    /// Says that the frames have another link type.
    pub fn link(self, link: u32) -> Self {
        Self { link, ..self }
    }

    /// A little-endian pcap file with times in microseconds.
    pub fn pcap(&self) -> Vec<u8> {
        let mut file = [0xA1B2_C3D4, 0x0004_0002, 0, 0, 262_144, self.link].map(u32::to_le_bytes).concat();
        for Packet { time, frame, wire_len } in &self.packets {
            let header = [time.as_secs() as u32, time.subsec_micros(), frame.len() as u32, *wire_len as u32];
            file.extend_from_slice(header.map(u32::to_le_bytes).as_flattened());
            file.extend_from_slice(frame);
        }
        file
    }
}

/// Takes a frame from each of `width` flows in turn, and starts the next flow when one ends.
pub fn interleave(flows: impl IntoIterator<Item = Vec<Frame>>, width: usize) -> Vec<Frame> {
    let mut waiting = flows.into_iter().map(Vec::into_iter);
    let (mut open, mut frames): (Vec<_>, _) = (waiting.by_ref().take(width).collect(), Vec::new());
    while !open.is_empty() {
        open.retain_mut(|flow| {
            frames.extend(flow.next());
            flow.len() > 0 || waiting.next().map(|next| *flow = next).is_some()
        });
    }
    frames
}
