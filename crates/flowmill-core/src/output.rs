//! What a pipeline writes, cut into records that can be merged with other pipelines'.

use std::any::Any;
use std::io::{self, Write};
use std::sync::Arc;

use flowmill_packet::Timestamp;

use crate::event::Packet;
use crate::flow::Flow;
use crate::order::OrderKey;

/// What a module tells its collector.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Note {
    #[doc(hidden)]
    pub module: u8,
    /// The flow as it was then.
    pub flow: Flow,
    /// The time of the hook.
    pub time: Timestamp,
    /// Whatever the module chooses.
    pub code: u64,
    /// What gives the code its meaning, if that may change during the run.
    pub subject: Option<Arc<dyn Any + Send + Sync>>,
}

/// Where a record goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[doc(hidden)]
pub enum RecordKind<N> {
    Output,
    Dump,
    /// It is the detail of this note.
    Note(N),
}

#[derive(Clone, Copy, Debug)]
struct Span {
    key: OrderKey,
    start: usize,
    end: usize,
    kind: RecordKind<u32>,
}

/// Bytes for the output or the dump, or else the detail of a note.
#[derive(Clone, Copy)]
#[doc(hidden)]
pub struct Record<'a> {
    pub bytes: &'a [u8],
    pub kind: RecordKind<&'a Note>,
}

/// Where a module writes. What is written during one hook stays together.
#[derive(Debug, Default)]
pub struct Output {
    bytes: Vec<u8>,
    spans: Vec<Span>,
    notes: Vec<Note>,
    /// The number of bytes that belong to a span.
    cut: usize,
    /// The number of spans that have their key.
    keyed: usize,
    /// The memory of the spans and the notes.
    overhead: usize,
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
    fn end_span(&mut self, kind: RecordKind<u32>) {
        if self.bytes.len() > self.cut || kind != RecordKind::Output {
            self.spans.push(Span { key: OrderKey::LAST, start: self.cut, end: self.bytes.len(), kind });
            self.cut = self.bytes.len();
            self.overhead += size_of::<Span>();
        }
    }

    /// Makes records of what was written and noted since the last.
    #[inline(always)]
    #[doc(hidden)]
    pub fn cut(&mut self, key: OrderKey) {
        self.end_span(RecordKind::Output);
        if self.spans.len() > self.keyed {
            self.spans[self.keyed..].iter_mut().for_each(|span| span.key = key);
            self.keyed = self.spans.len();
        }
    }

    /// Adds a note, whose detail is what `write` appends.
    #[doc(hidden)]
    pub fn note(&mut self, note: Note, write: impl FnOnce(&mut Vec<u8>)) {
        self.end_span(RecordKind::Output);
        write(&mut self.bytes);
        self.end_span(RecordKind::Note(self.notes.len() as u32));
        self.notes.push(note);
        self.overhead += size_of::<Note>();
    }

    /// Adds a packet for the dump.
    #[doc(hidden)]
    pub fn dump(&mut self, time: Timestamp, packet: &Packet<'_>) {
        self.dump_packed(|out| pack_for_dump(time, packet, out));
    }

    /// The same for one that `write` appends, as `pack_for_dump` does.
    #[doc(hidden)]
    pub fn dump_packed(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        self.end_span(RecordKind::Output);
        write(&mut self.bytes);
        self.end_span(RecordKind::Dump);
    }

    /// The number of records.
    #[doc(hidden)]
    pub fn count(&self) -> usize {
        self.spans.len()
    }

    /// The memory that the records take.
    #[inline]
    #[doc(hidden)]
    pub fn memory(&self) -> usize {
        self.bytes.len() + self.overhead
    }

    /// The memory that it has allocated.
    #[doc(hidden)]
    pub fn capacity(&self) -> usize {
        self.bytes.capacity()
            + self.spans.capacity() * size_of::<Span>()
            + self.notes.capacity() * size_of::<Note>()
    }

    #[doc(hidden)]
    pub fn sort(&mut self) {
        if !self.spans.is_sorted_by_key(|span| span.key) {
            self.spans.sort_unstable_by_key(|span| (span.key, span.start, span.end, span.kind));
        }
    }

    /// The key of the record at `index`.
    #[inline]
    #[doc(hidden)]
    pub fn key(&self, index: usize) -> Option<OrderKey> {
        self.spans.get(index).map(|span| span.key)
    }

    /// Takes the record at `*next`. Plain output that follows it in memory is joined to it, up to the key whose
    /// [bits](OrderKey::to_bits) are `until`.
    #[inline]
    #[doc(hidden)]
    pub fn take_run(&self, next: &mut usize, until: u128) -> Option<Record<'_>> {
        let &Span { start, mut end, kind, .. } = self.spans.get(*next)?;
        *next += 1;
        let kind = match kind {
            RecordKind::Dump => RecordKind::Dump,
            RecordKind::Note(note) => RecordKind::Note(&self.notes[note as usize]),
            RecordKind::Output => {
                while let Some(span) = self.spans.get(*next)
                    && span.key.to_bits() < until
                    && span.start == end
                    && span.kind == RecordKind::Output
                {
                    end = span.end;
                    *next += 1;
                }
                RecordKind::Output
            }
        };
        Some(Record { bytes: &self.bytes[start..end], kind })
    }

    /// An empty buffer with room for as much as this one holds, up to `bytes`.
    #[doc(hidden)]
    pub fn empty_like(&self, bytes: usize) -> Self {
        Self {
            bytes: Vec::with_capacity(self.bytes.len().min(bytes)),
            spans: Vec::with_capacity(self.spans.len().min(bytes / size_of::<Span>())),
            ..Self::default()
        }
    }

    /// Frees what a burst has made the buffer grow to beyond `bytes`.
    #[doc(hidden)]
    pub fn shrink_to(&mut self, bytes: usize) {
        self.bytes.shrink_to(bytes);
        self.spans.shrink_to(bytes / size_of::<Span>());
        self.notes.shrink_to(bytes / size_of::<Note>());
    }

    #[doc(hidden)]
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.spans.clear();
        self.notes.clear();
        self.cut = 0;
        self.keyed = 0;
        self.overhead = 0;
    }
}

/// Appends a packet in the form in which it travels to the dump.
#[doc(hidden)]
pub fn pack_for_dump(time: Timestamp, packet: &Packet<'_>, out: &mut Vec<u8>) {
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
