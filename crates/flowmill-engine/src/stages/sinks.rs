//! Where the records of a run end up: its writers, and the modules' collectors before them.

use std::io::{self, BufWriter, IoSlice, Write};

use flowmill_capture::PcapWriter;
use flowmill_packet::{LinkType, Timestamp};

use super::output::{Kind, Record};
use crate::api::staged::Common;
use crate::{Error, Report};

/// The most that one system call writes.
const MOST_PIECES: usize = 1024;

#[derive(Clone, Copy)]
enum Piece<'a> {
    Lent(&'a [u8]),
    /// The next so many of the bytes that collectors have made.
    Made(usize),
}

type Writer = Box<dyn Write + Send>;
type DumpWriter = PcapWriter<BufWriter<Writer>>;

/// The writers of a run.
#[derive(Default)]
pub(crate) struct Sinks {
    output: Option<Writer>,
    dump: Option<Dump>,
    /// By module.
    pub modules: Vec<Common>,
    /// What the collectors have made and is not yet written.
    made: Vec<u8>,
}

/// A pcap file has one link type, which the first packet decides.
struct Dump {
    unstarted: Option<BufWriter<Writer>>,
    started: Option<(DumpWriter, LinkType)>,
}

impl Dump {
    fn writer(&mut self, link: LinkType) -> io::Result<Option<&mut (DumpWriter, LinkType)>> {
        if let Some(out) = self.unstarted.take() {
            self.started = Some((PcapWriter::new(out, link)?, link));
        }
        Ok(self.started.as_mut())
    }

    fn write(&mut self, record: &[u8]) -> io::Result<()> {
        let field = |at: usize| move |i: usize| record[at + i];
        let time = Timestamp::from_nanos(u64::from_ne_bytes(std::array::from_fn(field(0))));
        let wire_len = u32::from_ne_bytes(std::array::from_fn(field(8)));
        let link = LinkType::new(u16::from_ne_bytes(std::array::from_fn(field(12))));
        match self.writer(link)? {
            Some((writer, first)) if *first == link => {
                writer.write_cut(time, &record[14..], wire_len as usize)
            }
            _ => Err(io::Error::other("the packets have more than one link type, and a pcap file holds one")),
        }
    }
}

impl Sinks {
    pub(crate) fn set_output(&mut self, writer: Writer) {
        self.output = Some(writer);
    }

    pub(crate) fn set_dump(&mut self, writer: Writer) {
        self.dump = Some(Dump { unstarted: Some(BufWriter::new(writer)), started: None });
    }

    pub(crate) fn has_dump(&self) -> bool {
        self.dump.is_some()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.output.is_none()
            && self.dump.is_none()
            && self.modules.iter().all(|module| module.collector.is_none())
    }

    /// Writes records from where they lie, without gathering them in a buffer first.
    pub(crate) fn write<'a>(&mut self, records: impl Iterator<Item = Record<'a>>) -> Result<(), Error> {
        let (mut pieces, mut count) = ([Piece::Made(0); MOST_PIECES], 0);
        for Record { bytes, kind, .. } in records {
            pieces[count] = match (&mut self.dump, kind) {
                (_, Kind::Note(note)) => {
                    let before = self.made.len();
                    if let Some(collector) = &mut self.modules[usize::from(note.link)].collector {
                        collector.take(note, bytes, &mut self.made);
                    }
                    Piece::Made(self.made.len() - before)
                }
                (Some(dump), Kind::Dump) => {
                    dump.write(bytes).map(|()| Piece::Made(0)).map_err(Error::Dump)?
                }
                (None, Kind::Dump) => Piece::Made(0),
                (_, Kind::Output) => Piece::Lent(bytes),
            };
            count += usize::from(!matches!(pieces[count], Piece::Made(0)));
            if count == MOST_PIECES {
                self.write_pieces(&pieces).map_err(Error::Output)?;
                count = 0;
            }
        }
        self.write_pieces(&pieces[..count]).map_err(Error::Output)
    }

    fn write_pieces(&mut self, pieces: &[Piece<'_>]) -> io::Result<()> {
        let (mut slices, mut made) = ([IoSlice::new(&[]); MOST_PIECES], &self.made[..]);
        for (slice, piece) in slices.iter_mut().zip(pieces) {
            *slice = IoSlice::new(match *piece {
                Piece::Lent(bytes) => bytes,
                Piece::Made(len) => made.split_off(..len).unwrap_or_default(),
            });
        }
        let mut slices = &mut slices[..pieces.len()];
        while let Some(output) = self.output.as_mut().filter(|_| !slices.is_empty()) {
            match output.write_vectored(slices) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(written) => IoSlice::advance_slices(&mut slices, written),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        self.made.clear();
        Ok(())
    }

    pub(crate) fn flush(&mut self) -> Result<(), Error> {
        self.output.as_mut().map_or(Ok(()), Write::flush).map_err(Error::Output)?;
        let dump = self.dump.as_mut().and_then(|dump| dump.started.as_mut());
        dump.map_or(Ok(()), |(writer, _)| writer.flush()).map_err(Error::Dump)
    }

    /// The collectors' totals.
    pub(crate) fn report(&self) -> Report {
        let mut report = Report::default();
        self.modules
            .iter()
            .flat_map(|module| &module.collector)
            .for_each(|collector| collector.report(&mut report));
        report
    }

    /// Flushes everything. A dump without packets still gets its header.
    pub(crate) fn finish(&mut self) -> Result<(), Error> {
        self.dump.as_mut().map(|dump| dump.writer(LinkType::ETHERNET)).transpose().map_err(Error::Dump)?;
        self.flush()
    }
}
