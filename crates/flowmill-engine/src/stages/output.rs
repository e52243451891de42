//! What a pipeline writes, cut into records that can be merged with other pipelines'.

use std::io::{self, Write};

use super::front::Job;
use crate::staged::Note;

/// A record's place in the output. It depends only on the packets, so any number of pipelines agree on it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Key {
    /// Twice the packet's number for the tick before it, and one more for the packet.
    moment: u64,
    /// The flow's serial, and below it two bits for the step.
    flow: u64,
}

/// What follows the inspection of one flow at one moment, in order. Matches are made later than they belong.
#[derive(Clone, Copy)]
pub(crate) enum Step {
    Match = 1,
    Dump,
    End,
}

impl Key {
    /// The end of the run.
    pub(crate) const SHUTDOWN: Self = Self { moment: u64::MAX, flow: 0 };
    pub(crate) const LAST: Self = Self { moment: u64::MAX, flow: u64::MAX };

    /// The first key after all packets before `number`.
    #[inline]
    pub(crate) fn before(number: u64) -> Self {
        Self { moment: number * 2, flow: 0 }
    }

    #[inline]
    pub(crate) fn packet(number: u64) -> Self {
        Self { moment: number * 2 + 1, flow: 0 }
    }

    /// The number of the first packet that is not wholly before this key.
    pub(crate) fn number(self) -> u64 {
        self.moment / 2
    }

    #[inline]
    pub(crate) fn flow(self, serial: u64) -> Self {
        Self { flow: serial << 2, ..self }
    }

    #[inline]
    pub(crate) fn step(self, step: Step) -> Self {
        Self { flow: self.flow & !3 | step as u64, ..self }
    }

    pub(crate) fn is_dump(self) -> bool {
        self.flow & 3 == Step::Dump as u64
    }
}

#[derive(Clone, Copy, Debug)]
struct Span {
    key: Key,
    start: usize,
    end: usize,
    /// The index of the note whose detail this is.
    note: Option<u32>,
}

/// Bytes for the output or the dump, or else the detail of a note.
#[derive(Clone, Copy)]
pub(crate) struct Record<'a> {
    pub key: Key,
    pub bytes: &'a [u8],
    pub note: Option<&'a Note>,
}

/// Where a module writes. What is written during one hook stays together.
#[derive(Debug, Default)]
pub struct Output {
    bytes: Vec<u8>,
    spans: Vec<Span>,
    notes: Vec<Note>,
    /// The bytes that belong to a span, and the spans that have their key.
    cut: usize,
    keyed: usize,
}

impl Output {
    /// Appends `bytes`.
    #[inline(always)]
    pub fn push(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    /// Appends `text` and a line feed, as in `output.line(format_args!("{flow}"))`.
    pub fn line(&mut self, text: impl std::fmt::Display) {
        // Only a `Display` that reports an error of its own can fail here.
        let _ = writeln!(self.bytes, "{text}");
    }

    /// The buffer itself, for the project's own writers, which only append.
    #[doc(hidden)]
    #[inline(always)]
    pub fn buffer(&mut self) -> &mut Vec<u8> {
        &mut self.bytes
    }

    #[inline(always)]
    fn end_span(&mut self, note: Option<u32>) {
        if self.bytes.len() > self.cut || note.is_some() {
            self.spans.push(Span { key: Key::LAST, start: self.cut, end: self.bytes.len(), note });
            self.cut = self.bytes.len();
        }
    }

    /// Makes records of what was written and noted since the last.
    #[inline(always)]
    pub(crate) fn cut(&mut self, key: Key) {
        self.end_span(None);
        if self.spans.len() > self.keyed {
            self.spans[self.keyed..].iter_mut().for_each(|span| span.key = key);
            self.keyed = self.spans.len();
        }
    }

    pub(crate) fn note(&mut self, note: Note, detail: &[u8]) {
        self.end_span(None);
        self.push(detail);
        self.end_span(Some(self.notes.len() as u32));
        self.notes.push(note);
    }

    /// Makes a record of a packet for the dump.
    pub(crate) fn dump(&mut self, key: Key, job: &Job, frame: &[u8]) {
        self.push(&job.time.as_nanos().to_ne_bytes());
        self.push(&if job.packets > 1 { job.len } else { job.wire_len }.to_ne_bytes());
        self.push(&job.link.number().to_ne_bytes());
        self.push(frame);
        self.cut(key.step(Step::Dump));
    }

    /// The memory that the records take.
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.bytes.len() + size_of_val(&self.notes[..])
    }

    pub(crate) fn sort(&mut self) {
        if !self.spans.is_sorted_by_key(|span| span.key) {
            self.spans.sort_unstable_by_key(|span| (span.key, span.start, span.end, span.note));
        }
    }

    #[inline]
    pub(crate) fn record(&self, index: usize) -> Option<Record<'_>> {
        let &Span { key, start, end, note } = self.spans.get(index)?;
        Some(Record {
            key,
            bytes: &self.bytes[start..end],
            note: note.map(|note| &self.notes[note as usize]),
        })
    }

    pub(crate) fn records(&self) -> impl Iterator<Item = Record<'_>> {
        (0..).map_while(|index| self.record(index))
    }

    pub(crate) fn clear(&mut self) {
        self.bytes.clear();
        self.spans.clear();
        self.notes.clear();
        (self.cut, self.keyed) = (0, 0);
    }
}

/// Writing never fails.
impl Write for Output {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.push(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
