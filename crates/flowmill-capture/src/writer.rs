//! Writing pcap files.

use std::io::{self, Write};

use flowmill_packet::{LinkType, Timestamp};

/// Writes frames as a pcap file with nanosecond timestamps. Give it a buffered writer.
#[derive(Debug)]
pub struct PcapWriter<W> {
    out: W,
}

impl<W: Write> PcapWriter<W> {
    /// The longest frame that libpcap accepts. The rest of a longer one is cut off.
    const SNAP_LEN: usize = 262_144;

    /// Writes the file header for frames of type `link`.
    pub fn new(mut out: W, link: LinkType) -> io::Result<Self> {
        let header = [0xA1B2_3C4D, 0x0004_0002, 0, 0, Self::SNAP_LEN as u32, link.number().into()];
        out.write_all(header.map(u32::to_le_bytes).as_flattened())?;
        Ok(Self { out })
    }

    /// Writes a whole frame.
    pub fn write(&mut self, time: Timestamp, frame: &[u8]) -> io::Result<()> {
        self.write_cut(time, frame, frame.len())
    }

    /// Writes the start of a frame that had `wire_len` bytes.
    pub fn write_cut(&mut self, time: Timestamp, frame: &[u8], wire_len: usize) -> io::Result<()> {
        let frame = &frame[..frame.len().min(Self::SNAP_LEN)];
        let header = [time.as_secs(), time.subsec_nanos().into(), frame.len() as u64, wire_len as u64];
        self.out.write_all(
            header.map(|field| u32::try_from(field).unwrap_or(u32::MAX).to_le_bytes()).as_flattened(),
        )?;
        self.out.write_all(frame)
    }

    /// Flushes what is buffered.
    pub fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }

    /// Gives the writer back.
    pub fn into_inner(self) -> W {
        self.out
    }
}
