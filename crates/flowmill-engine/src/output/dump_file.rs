//! The capture file that dumped packets go to.

use std::io::{self, IoSlice, Write};

use flowmill_capture::{PcapWriter, PcapngWriter};
use flowmill_packet::{LinkType, Timestamp};

/// Records are written when they take this much.
const BUFFER_BYTES: usize = 256 << 10;

pub(super) type Writer = Box<dyn Write + Send>;

pub(super) fn write_all_vectored(out: &mut Writer, mut slices: &mut [IoSlice<'_>]) -> io::Result<()> {
    while !slices.is_empty() {
        match out.write_vectored(slices) {
            Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
            Ok(written) => IoSlice::advance_slices(&mut slices, written),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

#[derive(Clone, Copy)]
pub(crate) enum DumpFormat {
    Pcap,
    Pcapng,
}

/// What puts the records into the buffer.
enum Encoder {
    /// A pcap file has one link type, which the first packet decides.
    Pcap(PcapWriter<Vec<u8>>, LinkType),
    Pcapng(PcapngWriter),
}

impl Encoder {
    fn buffer(&mut self) -> &mut Vec<u8> {
        match self {
            Self::Pcap(writer, _) => writer.get_mut(),
            Self::Pcapng(writer) => writer.buffer(),
        }
    }
}

/// Each record goes to the writer as a slice of its own, so that one which runs out of room can cut
/// its file back to a whole record.
pub(crate) struct Dump {
    out: Writer,
    format: DumpFormat,
    encoder: Option<Encoder>,
    /// Where each record in the encoder's buffer ends.
    ends: Vec<usize>,
}

impl Dump {
    pub(crate) fn new(out: Writer, format: DumpFormat) -> Self {
        Self { out, format, encoder: None, ends: Vec::new() }
    }

    /// The encoder, which for the first packet writes the file's header.
    fn encoder(&mut self, link: LinkType) -> io::Result<&mut Encoder> {
        let encoder = match self.encoder.take() {
            Some(encoder) => encoder,
            None => {
                let mut encoder = match self.format {
                    DumpFormat::Pcap => Encoder::Pcap(PcapWriter::new(Vec::new(), link)?, link),
                    DumpFormat::Pcapng => Encoder::Pcapng(PcapngWriter::new(link)),
                };
                self.ends.push(encoder.buffer().len());
                encoder
            }
        };
        Ok(self.encoder.insert(encoder))
    }

    /// Takes a packet as `pack_for_dump` has laid it out.
    pub(super) fn write(&mut self, packed: &[u8]) -> io::Result<()> {
        let field = |at: usize| move |i: usize| packed[at + i];
        let time = Timestamp::from_nanos(u64::from_ne_bytes(std::array::from_fn(field(0))));
        let wire_len = u32::from_ne_bytes(std::array::from_fn(field(8)));
        let link = LinkType::new(u16::from_ne_bytes(std::array::from_fn(field(12))));
        let frame = &packed[14..];
        let encoder = self.encoder(link)?;
        match encoder {
            Encoder::Pcap(writer, first) if *first == link => {
                writer.write_cut(time, frame, wire_len as usize)?
            }
            Encoder::Pcap(..) => {
                self.flush()?;
                return Err(io::Error::other(
                    "the packets have several link types, so it must be a .pcapng file",
                ));
            }
            Encoder::Pcapng(writer) => writer.write(link, time, frame, wire_len),
        }
        let end = encoder.buffer().len();
        self.ends.push(end);
        if end >= BUFFER_BYTES { self.flush() } else { Ok(()) }
    }

    pub(super) fn flush(&mut self) -> io::Result<()> {
        let Some(buffer) = self.encoder.as_mut().map(Encoder::buffer) else { return Ok(()) };
        let starts = std::iter::once(&0).chain(&self.ends);
        let mut records: Vec<IoSlice<'_>> =
            starts.zip(&self.ends).map(|(&start, &end)| IoSlice::new(&buffer[start..end])).collect();
        write_all_vectored(&mut self.out, &mut records)?;
        buffer.clear();
        self.ends.clear();
        self.out.flush()
    }

    /// Flushes everything. A dump without packets still gets its header.
    pub(super) fn finish(&mut self) -> io::Result<()> {
        self.encoder(LinkType::ETHERNET)?;
        self.flush()
    }
}
