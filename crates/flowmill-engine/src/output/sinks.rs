//! Where the records of a run end up: its writers, and the modules' collectors before them.

use std::io::{self, IoSlice, Write};

use flowmill_core::internal::ModuleCommon;
use flowmill_core::internal::{Record, RecordKind};
use flowmill_core::{Error, Report};

use super::dump_file::{Dump, Writer, write_all_vectored};

/// The most slices that one system call writes.
const MOST_SLICES: usize = 1024;

/// Bytes that wait to be written.
#[derive(Clone, Copy)]
enum Pending<'a> {
    /// They lie in a pipeline's buffer.
    Lent(&'a [u8]),
    /// They are the next so many of those that collectors have made.
    Made(usize),
}

/// The writers of a run. One that fails is dropped, and the others go on.
#[derive(Default)]
pub(crate) struct Sinks {
    output: Option<Writer>,
    dump: Option<Dump>,
    /// By module.
    pub modules: Vec<ModuleCommon>,
    /// What the collectors have made and is not yet written.
    made: Vec<u8>,
    /// The first failure of a writer.
    failure: Option<Error>,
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
        let mut records = records.peekable();
        while records.peek().is_some() {
            let mut pending = [Pending::Made(0); MOST_SLICES];
            let mut count: usize = 0;
            while count < MOST_SLICES
                && let Some(record) = records.next()
            {
                pending[count] = self.route(record);
                count += usize::from(!matches!(pending[count], Pending::Made(0)));
            }
            self.write_pending(&pending[..count]);
        }
    }

    /// Gives a record to the dump or a collector if it is theirs, and returns what it adds to the output.
    #[inline]
    fn route<'a>(&mut self, Record { bytes, kind }: Record<'a>) -> Pending<'a> {
        match kind {
            RecordKind::Output => Pending::Lent(bytes),
            RecordKind::Dump => {
                self.use_dump(|dump| dump.write(bytes));
                Pending::Made(0)
            }
            RecordKind::Note(note) => {
                let before = self.made.len();
                let collector = self.modules[usize::from(note.module)].collector.as_mut();
                if collector.is_some_and(|collector| collector.take(note, &mut self.made))
                    && !bytes.is_empty()
                {
                    Pending::Lent(bytes)
                } else {
                    Pending::Made(self.made.len() - before)
                }
            }
        }
    }

    fn write_pending(&mut self, pending: &[Pending<'_>]) {
        let mut buffer = std::mem::take(&mut self.made);
        let mut made = &buffer[..];
        let mut slices = [IoSlice::new(&[]); MOST_SLICES];
        for (slice, pending) in slices.iter_mut().zip(pending) {
            *slice = IoSlice::new(match *pending {
                Pending::Lent(bytes) => bytes,
                Pending::Made(len) => made.split_off(..len).unwrap_or_default(),
            });
        }
        self.use_output(|output| write_all_vectored(output, &mut slices[..pending.len()]));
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
        for collector in self.modules.iter().flat_map(|module| &module.collector) {
            collector.count(&mut report.counters);
            report.alerts += collector.alerts();
        }
        report
    }

    /// Flushes everything, and returns the first failure of a writer or a collector.
    pub(crate) fn finish(&mut self) -> Result<(), Error> {
        self.use_output(Write::flush);
        self.use_dump(Dump::finish);
        for collector in self.modules.iter_mut().flat_map(|module| &mut module.collector) {
            if let Err(error) = collector.finish() {
                self.failure.get_or_insert(Error::Module(error));
            }
        }
        self.failure.take().map_or(Ok(()), Err)
    }
}
