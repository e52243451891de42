//! The reader of one capture, of either kind.

use std::path::Path;

use crate::mapped::reader::MappedReader;
use crate::stream::StreamReader;
use crate::{CaptureFault, Notes, Read, Record};

pub(crate) enum Reader {
    Mapped(MappedReader),
    Stream(StreamReader),
}

impl Reader {
    /// Fills the empty `records` with a batch.
    #[inline]
    pub(crate) fn read(&mut self, records: &mut Vec<Record>) -> Result<Read, CaptureFault> {
        match self {
            Self::Mapped(reader) => reader.read(records),
            Self::Stream(reader) => reader.read(records),
        }
    }

    pub(crate) fn position(&self) -> u64 {
        match self {
            Self::Mapped(reader) => reader.position(),
            Self::Stream(reader) => reader.position(),
        }
    }

    pub(crate) fn finish(&mut self, path: &Path, notes: &mut Notes) {
        match self {
            Self::Mapped(reader) => reader.finish(path, notes),
            Self::Stream(reader) => reader.finish(notes),
        }
    }
}
