//! Where the records of a run end up: its writers, and the modules' collectors before them.

use std::io::{self, IoSlice, Write};

use super::dump_file::Dump;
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

pub(super) type Writer = Box<dyn Write + Send>;

/// The writers of a run. One that fails is dropped, and the others go on.
#[derive(Default)]
pub(crate) struct Sinks {
    output: Option<Writer>,
    dump: Option<Dump>,
    /// By module.
    pub modules: Vec<Common>,
    /// What the collectors have made and is not yet written.
    made: Vec<u8>,
    /// The first failure of a writer.
    failure: Option<Error>,
}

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

impl Sinks {
    pub(crate) fn set_output(&mut self, writer: Writer) {
        self.output = Some(writer);
    }

    pub(crate) fn set_dump(&mut self, dump: Dump) {
        self.dump = Some(dump);
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.failure.is_some()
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
    pub(crate) fn write<'a>(&mut self, records: impl Iterator<Item = Record<'a>>) {
        let (mut pieces, mut count) = ([Piece::Made(0); MOST_PIECES], 0);
        for Record { bytes, kind, .. } in records {
            pieces[count] = match kind {
                Kind::Note(note) => {
                    let before = self.made.len();
                    if let Some(collector) = &mut self.modules[usize::from(note.link)].collector {
                        collector.take(note, bytes, &mut self.made);
                    }
                    Piece::Made(self.made.len() - before)
                }
                Kind::Dump => {
                    self.use_dump(|dump| dump.write(bytes));
                    Piece::Made(0)
                }
                Kind::Output => Piece::Lent(bytes),
            };
            count += usize::from(!matches!(pieces[count], Piece::Made(0)));
            if count == MOST_PIECES {
                self.write_pieces(&pieces);
                count = 0;
            }
        }
        self.write_pieces(&pieces[..count]);
    }

    fn write_pieces(&mut self, pieces: &[Piece<'_>]) {
        let mut buffer = std::mem::take(&mut self.made);
        let mut made = &buffer[..];
        let mut slices = [IoSlice::new(&[]); MOST_PIECES];
        for (slice, piece) in slices.iter_mut().zip(pieces) {
            *slice = IoSlice::new(match *piece {
                Piece::Lent(bytes) => bytes,
                Piece::Made(len) => made.split_off(..len).unwrap_or_default(),
            });
        }
        self.use_output(|output| write_all_vectored(output, &mut slices[..pieces.len()]));
        buffer.clear();
        self.made = buffer;
    }

    fn use_output(&mut self, work: impl FnOnce(&mut Writer) -> io::Result<()>) {
        if let Some(Err(error)) = self.output.as_mut().map(work) {
            self.output = None;
            self.failure.get_or_insert(Error::Output(error));
        }
    }

    fn use_dump(&mut self, work: impl FnOnce(&mut Dump) -> io::Result<()>) {
        if let Some(Err(error)) = self.dump.as_mut().map(work) {
            self.dump = None;
            self.failure.get_or_insert(Error::Dump(error));
        }
    }

    pub(crate) fn flush(&mut self) {
        self.use_output(Write::flush);
        self.use_dump(Dump::flush);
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

    /// Flushes everything, and returns the first failure of a writer.
    pub(crate) fn finish(&mut self) -> Result<(), Error> {
        self.use_output(Write::flush);
        self.use_dump(Dump::finish);
        self.failure.take().map_or(Ok(()), Err)
    }
}
