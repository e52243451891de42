//! What a pipeline writes, cut into records that can be merged with other pipelines', and where it ends up.

use std::io::{self, BufWriter, IoSlice, Write};

use flowmill_capture::PcapWriter;
use flowmill_packet::{LinkType, Timestamp};

use super::front::Job;
use crate::Error;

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

    fn is_dump(self) -> bool {
        self.flow & 3 == Step::Dump as u64
    }
}

#[derive(Clone, Copy, Debug)]
struct Span {
    key: Key,
    start: usize,
    end: usize,
}

/// Where a module writes. What is written during one hook stays together.
#[derive(Debug, Default)]
pub struct Output {
    bytes: Vec<u8>,
    spans: Vec<Span>,
    /// The bytes that belong to a record.
    cut: usize,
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

    /// Makes a record of what was written since the last.
    #[inline(always)]
    pub(crate) fn cut(&mut self, key: Key) {
        if self.bytes.len() > self.cut {
            self.spans.push(Span { key, start: self.cut, end: self.bytes.len() });
            self.cut = self.bytes.len();
        }
    }

    /// Makes a record of a packet for the dump.
    pub(crate) fn dump(&mut self, key: Key, job: &Job, frame: &[u8]) {
        self.push(&job.time.as_nanos().to_ne_bytes());
        self.push(&if job.packets > 1 { job.len } else { job.wire_len }.to_ne_bytes());
        self.push(&job.link.number().to_ne_bytes());
        self.push(frame);
        self.cut(key.step(Step::Dump));
    }

    pub(crate) fn len(&self) -> usize {
        self.bytes.len()
    }

    pub(crate) fn sort(&mut self) {
        if !self.spans.is_sorted_by_key(|span| span.key) {
            self.spans.sort_unstable_by_key(|span| (span.key, span.start));
        }
    }

    #[inline]
    pub(crate) fn record(&self, index: usize) -> Option<(Key, &[u8])> {
        self.spans.get(index).map(|span| (span.key, &self.bytes[span.start..span.end]))
    }

    pub(crate) fn records(&self) -> impl Iterator<Item = (Key, &[u8])> {
        (0..).map_while(|index| self.record(index))
    }

    pub(crate) fn clear(&mut self) {
        self.bytes.clear();
        self.spans.clear();
        self.cut = 0;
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

type Writer = Box<dyn Write + Send>;
type DumpWriter = PcapWriter<BufWriter<Writer>>;

/// The writers of a run.
#[derive(Default)]
pub(crate) struct Sinks {
    output: Option<Writer>,
    dump: Option<Dump>,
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
        self.output.is_none() && self.dump.is_none()
    }

    /// Writes records from where they lie, without gathering them in a buffer first.
    pub(crate) fn write<'a>(&mut self, records: impl Iterator<Item = (Key, &'a [u8])>) -> Result<(), Error> {
        const MOST_SLICES: usize = 1024;
        let mut slices = [IoSlice::new(&[]); MOST_SLICES];
        let mut count = 0;
        for (key, bytes) in records {
            match &mut self.dump {
                Some(dump) if key.is_dump() => dump.write(bytes).map_err(Error::Dump)?,
                _ => {
                    slices[count] = IoSlice::new(bytes);
                    count += 1;
                }
            }
            if count == MOST_SLICES {
                self.write_slices(&mut slices).map_err(Error::Output)?;
                count = 0;
            }
        }
        self.write_slices(&mut slices[..count]).map_err(Error::Output)
    }

    fn write_slices(&mut self, mut slices: &mut [IoSlice<'_>]) -> io::Result<()> {
        while let Some(output) = self.output.as_mut().filter(|_| !slices.is_empty()) {
            match output.write_vectored(slices) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(written) => IoSlice::advance_slices(&mut slices, written),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    pub(crate) fn flush(&mut self) -> Result<(), Error> {
        self.output.as_mut().map_or(Ok(()), Write::flush).map_err(Error::Output)?;
        let dump = self.dump.as_mut().and_then(|dump| dump.started.as_mut());
        dump.map_or(Ok(()), |(writer, _)| writer.flush()).map_err(Error::Dump)
    }

    /// Flushes everything. A dump without packets still gets its header.
    pub(crate) fn finish(&mut self) -> Result<(), Error> {
        self.dump.as_mut().map(|dump| dump.writer(LinkType::ETHERNET)).transpose().map_err(Error::Dump)?;
        self.flush()
    }
}
