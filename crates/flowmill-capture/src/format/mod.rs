//! The capture file formats, as parsers over whatever bytes have arrived.

mod pcap;
mod pcapng;

use std::ops::Range;
use std::path::Path;

use flowmill_packet::LinkType;

use crate::{CaptureFault, Notes, Record};
pub(crate) use pcapng::find_tls_secrets;

/// The longest frame. It is twice the largest that Linux builds, and a longer one is taken for damage.
const MAX_FRAME: usize = 1 << 20;

/// The bytes that tell a file's format: a pcap header, or the fixed part of a pcapng section header.
pub(crate) const HEADER: usize = 24;

/// A position in a capture file's structure.
#[derive(Clone)]
pub(crate) struct Format {
    kind: Kind,
    faults: Faults,
}

#[derive(Clone)]
enum Kind {
    Pcap(pcap::Pcap),
    Pcapng(pcapng::Pcapng),
}

/// What was wrong with a file that could be read all the same.
#[derive(Clone, Default)]
struct Faults {
    damaged: u64,
    /// Whether the parser is searching for the next record after a damaged one.
    lost: bool,
    unknown_links: Vec<u16>,
    /// Whether it has passed over a key log of TLS, which only a search beforehand reads.
    has_tls_secrets: bool,
}

impl Faults {
    fn lose_place(&mut self) {
        self.damaged += u64::from(!self.lost);
        self.lost = true;
    }

    fn link(&mut self, number: u16) -> LinkType {
        let link = LinkType::new(number);
        if !link.is_supported() && self.unknown_links.len() < 16 && !self.unknown_links.contains(&number) {
            self.unknown_links.push(number);
        }
        link
    }
}

impl Format {
    /// Recognises a file by its first [`HEADER`] bytes, and returns where its records start.
    pub(crate) fn detect(start: &[u8]) -> Result<(Self, usize), CaptureFault> {
        if start.is_empty() {
            return Err(CaptureFault::Empty);
        }
        let header: &[u8; HEADER] = start.first_chunk().ok_or(CaptureFault::NotACapture)?;
        let mut faults = Faults::default();
        let (kind, at) = match pcap::Pcap::new(header, &mut faults) {
            Some(pcap) => (Kind::Pcap(pcap), HEADER),
            None => (Kind::Pcapng(pcapng::Pcapng::new(header).ok_or(CaptureFault::NotACapture)?), 0),
        };
        Ok((Self { kind, faults }, at))
    }

    /// Appends the whole records that start within `range`, until `records` holds `most`. The first must start with
    /// the range. Returns where it stopped.
    #[inline]
    pub(crate) fn parse(
        &mut self,
        bytes: &[u8],
        range: Range<usize>,
        records: &mut Vec<Record>,
        most: usize,
    ) -> usize {
        match &mut self.kind {
            Kind::Pcap(pcap) => pcap.parse(bytes, range, records, most, &mut self.faults),
            Kind::Pcapng(pcapng) => pcapng.parse(bytes, range, records, most, &mut self.faults),
        }
    }

    /// A parser for a later part of the same file, on the assumption that its interfaces stay as they are.
    pub(crate) fn fork(&self) -> Self {
        Self { kind: self.kind.clone(), faults: Faults::default() }
    }

    /// The first offset in `range` at which a record seems to start. Only parsing up to there can confirm it.
    pub(crate) fn guess_start(&self, bytes: &[u8], mut range: Range<usize>) -> Option<usize> {
        match &self.kind {
            Kind::Pcap(pcap) => range.find(|&at| pcap.seems_to_start_at(bytes, at)),
            Kind::Pcapng(pcapng) => range.find(|&at| pcapng.seems_to_start_at(bytes, at)),
        }
    }

    /// Whether this parser would read on from a record's start exactly as the `fork` did.
    pub(crate) fn agrees_with(&self, fork: &Self) -> bool {
        !self.faults.lost
            && match (&self.kind, &fork.kind) {
                (Kind::Pcapng(own), Kind::Pcapng(other)) => own.has_interfaces_of(other),
                _ => true,
            }
    }

    /// Goes on from where a fork that it agreed with has stopped.
    pub(crate) fn join(&mut self, fork: Self) {
        self.kind = fork.kind;
        self.faults.damaged += fork.faults.damaged;
        self.faults.lost = fork.faults.lost;
        self.faults.has_tls_secrets |= fork.faults.has_tls_secrets;
        for number in fork.faults.unknown_links {
            self.faults.link(number);
        }
    }

    /// Sums up a file that ended with or without the start of a record left over.
    pub(crate) fn finish(&self, path: &Path, left_over: bool, notes: &mut Notes) {
        let Faults { damaged, lost, unknown_links, has_tls_secrets } = &self.faults;
        let mut warn = |text: String| notes.warnings.push(format!("{}: {text}", path.display()));
        for number in unknown_links {
            warn(format!("link type {number} is not supported, so its packets are skipped"));
        }
        if *damaged > 0 {
            warn(format!(
                "skipped damaged records in {damaged} place{}",
                if *damaged == 1 { "" } else { "s" }
            ));
        }
        let cut = left_over && !lost;
        if cut {
            warn("ends inside a packet".into());
        }
        notes.has_tls_secrets = *has_tls_secrets;
        notes.damaged += damaged + u64::from(cut);
    }
}

/// The byte order of a file or section.
#[derive(Clone, Copy, PartialEq)]
struct Order {
    big_endian: bool,
}

impl Order {
    #[inline(always)]
    fn u16(self, bytes: &[u8], at: usize) -> Option<u16> {
        let raw = *bytes.get(at..)?.first_chunk()?;
        Some(if self.big_endian { u16::from_be_bytes(raw) } else { u16::from_le_bytes(raw) })
    }

    #[inline(always)]
    fn u32(self, bytes: &[u8], at: usize) -> Option<u32> {
        let raw = *bytes.get(at..)?.first_chunk()?;
        Some(if self.big_endian { u32::from_be_bytes(raw) } else { u32::from_le_bytes(raw) })
    }

    /// The order in which `magic` reads as one of `expected`.
    fn of(magic: &[u8], expected: &[u32]) -> Option<Self> {
        let orders = [false, true].map(|big_endian| Self { big_endian });
        orders.into_iter().find(|order| order.u32(magic, 0).is_some_and(|magic| expected.contains(&magic)))
    }
}
