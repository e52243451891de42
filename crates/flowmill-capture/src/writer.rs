//! Writing pcap and pcapng files.

use std::io::{self, Write};

use flowmill_packet::{LinkType, Timestamp};

/// The longest frame that libpcap accepts. The rest of a longer one is cut off.
const SNAP_LEN: usize = 262_144;

/// Writes frames as a pcap file with nanosecond timestamps. Give it a buffered writer.
#[derive(Debug)]
pub struct PcapWriter<W> {
    out: W,
}

impl<W: Write> PcapWriter<W> {
    /// Writes the file header for frames of type `link`.
    pub fn new(mut out: W, link: LinkType) -> io::Result<Self> {
        let header = [0xA1B2_3C4D, 0x0004_0002, 0, 0, SNAP_LEN as u32, link.number().into()];
        out.write_all(header.map(u32::to_le_bytes).as_flattened())?;
        Ok(Self { out })
    }

    /// Writes a whole frame.
    pub fn write(&mut self, time: Timestamp, frame: &[u8]) -> io::Result<()> {
        self.write_cut(time, frame, frame.len())
    }

    /// Writes the start of a frame that had `wire_len` bytes.
    pub fn write_cut(&mut self, time: Timestamp, frame: &[u8], wire_len: usize) -> io::Result<()> {
        let frame = &frame[..frame.len().min(SNAP_LEN)];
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

    /// The writer.
    pub fn get_mut(&mut self) -> &mut W {
        &mut self.out
    }

    /// Gives the writer back.
    pub fn into_inner(self) -> W {
        self.out
    }
}

/// Lays out a pcapng file (draft-ietf-opsawg-pcapng) in a buffer, with an interface for each link type.
#[derive(Debug)]
pub struct PcapngWriter {
    buffer: Vec<u8>,
    interfaces: Vec<LinkType>,
}

impl PcapngWriter {
    /// Starts a section whose first interface has the type `link`.
    pub fn new(link: LinkType) -> Self {
        const SECTION_HEADER: u32 = 0x0A0D_0D0A;
        let mut writer = Self { buffer: Vec::new(), interfaces: Vec::new() };
        // The byte-order mark, version 1.0, and an unknown length.
        writer.block(SECTION_HEADER, &[0x1A2B_3C4D, 1, u32::MAX, u32::MAX], &[]);
        writer.interface(link);
        writer
    }

    /// Appends the start of a frame that had `wire_len` bytes.
    pub fn write(&mut self, link: LinkType, time: Timestamp, frame: &[u8], wire_len: u32) {
        const ENHANCED_PACKET: u32 = 6;
        let frame = &frame[..frame.len().min(SNAP_LEN)];
        let nanos = time.as_nanos();
        let fields = [self.interface(link), (nanos >> 32) as u32, nanos as u32, frame.len() as u32, wire_len];
        self.block(ENHANCED_PACKET, &fields, frame);
    }

    /// What has been laid out. The caller takes the bytes out as it writes them.
    pub fn buffer(&mut self) -> &mut Vec<u8> {
        &mut self.buffer
    }

    /// The number of the interface for `link`, which is described first if it is new.
    fn interface(&mut self, link: LinkType) -> u32 {
        const INTERFACE_DESCRIPTION: u32 = 1;
        /// The option `if_tsresol` with one byte, which says nanoseconds, and the end of the options.
        const OPTIONS: [u8; 12] = [9, 0, 1, 0, 9, 0, 0, 0, 0, 0, 0, 0];
        if let Some(known) = self.interfaces.iter().position(|&known| known == link) {
            return known as u32;
        }
        self.block(INTERFACE_DESCRIPTION, &[link.number().into(), SNAP_LEN as u32], &OPTIONS);
        self.interfaces.push(link);
        self.interfaces.len() as u32 - 1
    }

    fn block(&mut self, kind: u32, fields: &[u32], bytes: &[u8]) {
        let padding = bytes.len().next_multiple_of(4) - bytes.len();
        let len = (12 + 4 * fields.len() + bytes.len() + padding) as u32;
        self.buffer.extend([kind, len].iter().chain(fields).flat_map(|word| word.to_le_bytes()));
        self.buffer.extend_from_slice(bytes);
        self.buffer.extend_from_slice(&[0; 3][..padding]);
        self.buffer.extend_from_slice(&len.to_le_bytes());
    }
}
