//! The capture file formats, as parsers over whatever bytes have arrived.

mod pcap;
mod pcapng;

use std::path::Path;

use flowmill_packet::LinkType;

use crate::{CaptureFault, Notes, Record};

/// The longest frame. It is twice the largest that Linux builds, and a longer one is taken for damage.
const MAX_FRAME: usize = 1 << 20;

/// The bytes that tell a file's format: a pcap header, or the fixed part of a pcapng section header.
pub(crate) const HEADER: usize = 24;

/// A position in a capture file's structure.
pub(crate) struct Format {
    kind: Kind,
    faults: Faults,
}

enum Kind {
    Pcap(pcap::Pcap),
    Pcapng(pcapng::Pcapng),
}

/// What was wrong with a file that could be read all the same.
#[derive(Default)]
struct Faults {
    damaged: u64,
    /// Whether the parser is searching for the next record after a damaged one.
    lost: bool,
    unknown_links: Vec<u16>,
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

    /// Appends the whole records from `at` on until `records` holds `most`, and returns where it stopped.
    #[inline]
    pub(crate) fn parse(&mut self, bytes: &[u8], at: usize, records: &mut Vec<Record>, most: usize) -> usize {
        match &mut self.kind {
            Kind::Pcap(pcap) => pcap.parse(bytes, at, records, most, &mut self.faults),
            Kind::Pcapng(pcapng) => pcapng.parse(bytes, at, records, most, &mut self.faults),
        }
    }

    /// Sums up a file that ended with or without the start of a record left over.
    pub(crate) fn finish(&self, path: &Path, left_over: bool, notes: &mut Notes) {
        let Faults { damaged, lost, unknown_links } = &self.faults;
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
        notes.damaged += damaged + u64::from(cut);
    }
}

/// The byte order of a file or section.
#[derive(Clone, Copy)]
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
