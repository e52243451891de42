//! What a pipeline writes, cut into records that can be merged with other pipelines'.

use std::io::{self, Write};

use flowmill_packet::Timestamp;

use crate::Packet;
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
    Release,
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
}

/// Where a record goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind<N> {
    Output,
    Dump,
    /// It is the detail of this note.
    Note(N),
}

#[derive(Clone, Copy, Debug)]
struct Span {
    key: Key,
    start: usize,
    end: usize,
    kind: Kind<u32>,
}

/// Bytes for the output or the dump, or else the detail of a note.
#[derive(Clone, Copy)]
pub(crate) struct Record<'a> {
    pub key: Key,
    pub bytes: &'a [u8],
    pub kind: Kind<&'a Note>,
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
    fn end_span(&mut self, kind: Kind<u32>) {
        if self.bytes.len() > self.cut || kind != Kind::Output {
            self.spans.push(Span { key: Key::LAST, start: self.cut, end: self.bytes.len(), kind });
            self.cut = self.bytes.len();
        }
    }

    /// Makes records of what was written and noted since the last.
    #[inline(always)]
    pub(crate) fn cut(&mut self, key: Key) {
        self.end_span(Kind::Output);
        if self.spans.len() > self.keyed {
            self.spans[self.keyed..].iter_mut().for_each(|span| span.key = key);
            self.keyed = self.spans.len();
        }
    }

    pub(crate) fn note(&mut self, note: Note, detail: &[u8]) {
        self.end_span(Kind::Output);
        self.push(detail);
        self.end_span(Kind::Note(self.notes.len() as u32));
        self.notes.push(note);
    }

    /// Adds a packet for the dump.
    pub(crate) fn dump(&mut self, time: Timestamp, packet: &Packet<'_>) {
        self.dump_packed(|out| pack(time, packet, out));
    }

    /// The same for one that `write` appends, as [`pack`] does.
    pub(crate) fn dump_packed(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        self.end_span(Kind::Output);
        write(&mut self.bytes);
        self.end_span(Kind::Dump);
    }

    /// The number of records.
    pub(crate) fn count(&self) -> usize {
        self.spans.len()
    }

    /// The memory that the records take.
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.bytes.len() + size_of_val(&self.notes[..])
    }

    pub(crate) fn sort(&mut self) {
        if !self.spans.is_sorted_by_key(|span| span.key) {
            self.spans.sort_unstable_by_key(|span| (span.key, span.start, span.end, span.kind));
        }
    }

    #[inline]
    pub(crate) fn record(&self, index: usize) -> Option<Record<'_>> {
        let &Span { key, start, end, kind } = self.spans.get(index)?;
        let kind = match kind {
            Kind::Output => Kind::Output,
            Kind::Dump => Kind::Dump,
            Kind::Note(note) => Kind::Note(&self.notes[note as usize]),
        };
        Some(Record { key, bytes: &self.bytes[start..end], kind })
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

/// Appends a packet in the form in which it travels to the dump.
pub(crate) fn pack(time: Timestamp, packet: &Packet<'_>, out: &mut Vec<u8>) {
    let wire_len = if packet.fragments > 1 { packet.frame.len() as u32 } else { packet.wire_len };
    out.extend_from_slice(&time.as_nanos().to_ne_bytes());
    out.extend_from_slice(&wire_len.to_ne_bytes());
    out.extend_from_slice(&packet.link.number().to_ne_bytes());
    out.extend_from_slice(packet.frame);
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
