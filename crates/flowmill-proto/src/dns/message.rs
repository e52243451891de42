//! A DNS message, as subscribers get it.

use std::fmt;
use std::net::IpAddr;

use crate::common::text::Span;

/// A query or a response of DNS, mDNS or LLMNR. One that is cut short has the records before the cut.
///
/// Names have dots between their labels and none at the end. They are the bytes that were sent, which
/// need not be UTF-8 and keep their letter case.
#[derive(Clone, Default)]
pub struct DnsMessage {
    pub(super) id: u16,
    pub(super) flags: u16,
    /// Names and record data, with compression undone.
    pub(super) text: Vec<u8>,
    /// The questions, and then the records of each section.
    pub(super) entries: Vec<Entry>,
    /// Where each of the four sections ends among them.
    pub(super) ends: [usize; 4],
}

#[derive(Clone, Copy, Default)]
pub(super) struct Entry {
    pub name: Span,
    pub kind: u16,
    pub class: u16,
    pub ttl: u32,
    /// The data without its names, of which there are up to two.
    pub data: Span,
    pub names: [Span; 2],
}

/// What a message asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DnsQuestion<'a> {
    /// The name.
    pub name: &'a [u8],
    /// The type's number, such as 1 for A.
    pub kind: u16,
    /// The class.
    pub class: u16,
}

/// A resource record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DnsRecord<'a> {
    /// Its owner.
    pub name: &'a [u8],
    /// The type's number, such as 1 for A.
    pub kind: u16,
    /// The class.
    pub class: u16,
    /// Its time to live, in seconds.
    pub ttl: u32,
    /// What it says.
    pub data: DnsData<'a>,
}

/// The data of a resource record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields are named as in their RFCs")]
pub enum DnsData<'a> {
    /// Of A and AAAA.
    Address(IpAddr),
    /// Of CNAME, DNAME, NS and PTR.
    Name(&'a [u8]),
    /// Of MX.
    Mail { preference: u16, exchange: &'a [u8] },
    /// Of SRV.
    Service { priority: u16, weight: u16, port: u16, target: &'a [u8] },
    /// Of SOA.
    Authority {
        mname: &'a [u8],
        rname: &'a [u8],
        serial: u32,
        refresh: u32,
        retry: u32,
        expire: u32,
        minimum: u32,
    },
    /// Of TXT: its strings, joined.
    Text(&'a [u8]),
    /// Of any other type, as it was sent.
    Other(&'a [u8]),
}

/// The numbers of the types whose data is read.
pub(super) mod kind {
    pub const A: u16 = 1;
    pub const NS: u16 = 2;
    pub const CNAME: u16 = 5;
    pub const SOA: u16 = 6;
    pub const PTR: u16 = 12;
    pub const MX: u16 = 15;
    pub const TXT: u16 = 16;
    pub const AAAA: u16 = 28;
    pub const SRV: u16 = 33;
    pub const DNAME: u16 = 39;
    pub const OPT: u16 = 41;
}

impl DnsMessage {
    /// The number that pairs a query with its response.
    pub fn id(&self) -> u16 {
        self.id
    }

    /// The second word of the header.
    pub fn flags(&self) -> u16 {
        self.flags
    }

    /// Whether it is a response.
    pub fn is_response(&self) -> bool {
        self.flags >= 0x8000
    }

    /// The response code in the header: 0 for success, 3 for a name that does not exist.
    pub fn rcode(&self) -> u8 {
        (self.flags & 15) as u8
    }

    /// The whole response code, whose upper bits are in the OPT record (RFC 6891, 6.1.3), such as 16 for BADVERS.
    pub fn extended_rcode(&self) -> u16 {
        let opt = self.entries[self.ends[2]..self.ends[3]].iter().find(|entry| entry.kind == kind::OPT);
        opt.map_or(0, |opt| (opt.ttl >> 24) as u16) << 4 | u16::from(self.rcode())
    }

    /// The questions. Nearly always there is one.
    pub fn questions(&self) -> impl ExactSizeIterator<Item = DnsQuestion<'_>> {
        let questions = self.entries[..self.ends[0]].iter();
        questions.map(|entry| DnsQuestion {
            name: entry.name.of(&self.text),
            kind: entry.kind,
            class: entry.class,
        })
    }

    /// The answer section.
    pub fn answers(&self) -> impl ExactSizeIterator<Item = DnsRecord<'_>> {
        self.section(1)
    }

    /// The authority section.
    pub fn authorities(&self) -> impl ExactSizeIterator<Item = DnsRecord<'_>> {
        self.section(2)
    }

    /// The additional section.
    pub fn additionals(&self) -> impl ExactSizeIterator<Item = DnsRecord<'_>> {
        self.section(3)
    }

    pub(super) fn section(&self, index: usize) -> impl ExactSizeIterator<Item = DnsRecord<'_>> {
        self.entries[self.ends[index - 1]..self.ends[index]].iter().map(|entry| {
            let &Entry { kind, class, ttl, .. } = entry;
            DnsRecord { name: entry.name.of(&self.text), kind, class, ttl, data: self.data(entry) }
        })
    }

    fn data(&self, entry: &Entry) -> DnsData<'_> {
        let (data, [first, second]) =
            (entry.data.of(&self.text), entry.names.map(|name| name.of(&self.text)));
        let half = |index: usize| u16::from_be_bytes(data.as_chunks().0[index]);
        let word = |index: usize| u32::from_be_bytes(data.as_chunks().0[index]);
        match (entry.kind, data.len()) {
            (kind::A, 4) => DnsData::Address(word(0).to_be_bytes().into()),
            (kind::AAAA, 16) => DnsData::Address(data.as_chunks::<16>().0[0].into()),
            (kind::NS | kind::CNAME | kind::PTR | kind::DNAME, 0) => DnsData::Name(first),
            (kind::MX, 2) => DnsData::Mail { preference: half(0), exchange: first },
            (kind::SRV, 6) => {
                DnsData::Service { priority: half(0), weight: half(1), port: half(2), target: first }
            }
            (kind::SOA, 20) => {
                let [serial, refresh, retry, expire, minimum] = std::array::from_fn(word);
                DnsData::Authority { mname: first, rname: second, serial, refresh, retry, expire, minimum }
            }
            (kind::TXT, _) => DnsData::Text(data),
            _ => DnsData::Other(data),
        }
    }
}

/// Such as `A example.org`, and for a response also `NOERROR` and the addresses and names in its answers.
/// It is safe for a terminal.
impl fmt::Display for DnsMessage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.questions().next() {
            Some(question) => super::fields::with_type_name(question.kind, |kind| {
                write!(f, "{kind} {}", question.name.escape_ascii())
            })?,
            None => f.write_str("- -")?,
        }
        if self.is_response() {
            super::fields::with_rcode_name(self.extended_rcode(), |name| write!(f, " {name}"))?;
        }
        self.answers().try_for_each(|answer| match answer.data {
            DnsData::Address(address) => write!(f, " {address}"),
            DnsData::Name(name)
            | DnsData::Mail { exchange: name, .. }
            | DnsData::Service { target: name, .. } => {
                write!(f, " {}", name.escape_ascii())
            }
            _ => Ok(()),
        })
    }
}

impl fmt::Debug for DnsMessage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DnsMessage({self})")
    }
}
