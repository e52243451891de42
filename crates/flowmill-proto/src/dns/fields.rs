//! A message's fields, named as in version 3 of Suricata's DNS records.

use std::fmt::Write;
use std::net::IpAddr;

use arrayvec::ArrayString;
use flowmill_core::Keyword::Name;
use flowmill_core::{Buffers, Direction, Field, Fields, Message};

use super::message::kind::OPT;
use super::{DnsData, DnsMessage, DnsRecord};
use crate::common::text::hex_with_colons;
use crate::common::wire::Reader;

/// The names of response codes, and of the types from 0 and from 249, in the IANA registry.
#[rustfmt::skip]
const RCODES: [&str; 24] = [
    "NOERROR", "FORMERR", "SERVFAIL", "NXDOMAIN", "NOTIMP", "REFUSED", "YXDOMAIN", "YXRRSET", "NXRRSET", "NOTAUTH",
    "NOTZONE", "DSOTYPENI", "12", "13", "14", "15", "BADVERS", "BADKEY", "BADTIME", "BADMODE", "BADNAME", "BADALG",
    "BADTRUNC", "BADCOOKIE",
];
#[rustfmt::skip]
const LOW_TYPES: [&str; 66] = [
    "", "A", "NS", "MD", "MF", "CNAME", "SOA", "MB", "MG", "MR", "NULL", "WKS", "PTR", "HINFO", "MINFO", "MX",
    "TXT", "RP", "AFSDB", "X25", "ISDN", "RT", "NSAP", "NSAPPTR", "SIG", "KEY", "PX", "GPOS", "AAAA", "LOC",
    "NXT", "EID", "NIMLOC", "SRV", "ATMA", "NAPTR", "KX", "CERT", "A6", "DNAME", "SINK", "OPT", "APL", "DS",
    "SSHFP", "IPSECKEY", "RRSIG", "NSEC", "DNSKEY", "DHCID", "NSEC3", "NSEC3PARAM", "TLSA", "SMIMEA", "", "HIP",
    "", "", "", "CDS", "CDNSKEY", "OPENPGPKEY", "CSYNC", "ZONEMD", "SVCB", "HTTPS",
];
const HIGH_TYPES: [&str; 9] = ["TKEY", "TSIG", "IXFR", "AXFR", "MAILB", "MAILA", "ANY", "URI", "CAA"];
const FIRST_HIGH_TYPE: usize = 249;

/// The names of `low` and `high`, each with its number. Those of `high` start at [`FIRST_HIGH_TYPE`].
const fn numbered<const N: usize>(low: &[&'static str], high: &[&'static str]) -> [(&'static str, u64); N] {
    let mut all = [("", 0); N];
    let mut index: usize = 0;
    while index < N {
        all[index] = match index.checked_sub(low.len()) {
            None => (low[index], index as u64),
            Some(index) => (high[index], (FIRST_HIGH_TYPE + index) as u64),
        };
        index += 1;
    }
    all
}

/// The types whose data `grouped` lists.
const GROUPED: [(&str, u16); 11] = [
    ("A", 1),
    ("NS", 2),
    ("CNAME", 5),
    ("SOA", 6),
    ("NULL", NULL),
    ("PTR", 12),
    ("MX", 15),
    ("TXT", 16),
    ("AAAA", 28),
    ("SRV", 33),
    ("SSHFP", SSHFP),
];
const NULL: u16 = 10;
const SSHFP: u16 = 44;

/// Calls `with` on a response code's name in the IANA registry, or else on its number.
#[inline]
pub(super) fn with_rcode_name<T>(rcode: u16, with: impl FnOnce(&str) -> T) -> T {
    match RCODES.get(usize::from(rcode)) {
        Some(name) => with(name),
        None => with(itoa::Buffer::new().format(rcode)),
    }
}

const FLAGS: [(&str, u16); 6] =
    [("qr", 0x8000), ("aa", 0x400), ("tc", 0x200), ("rd", 0x100), ("ra", 0x80), ("z", 0x40)];

// Rules get the fields that they use most without the cost of listing all.
const QUERY: Field = Field::text("query")
    .for_rules()
    .keywords(&[Name("dns.query"), Name("dns_query")])
    .to_server()
    .repeated()
    .domain_name();
const QUESTION_NAME: Field = Field::text("query.name")
    .for_rules()
    .keywords(&[Name("dns.queries.rrname"), Name("dns.query.name")])
    .repeated();
const ANSWER_NAME: Field = Field::text("answer.name")
    .for_rules()
    .keywords(&[Name("dns.answers.rrname"), Name("dns.answer.name")])
    .repeated();
const OPCODE: Field = Field::number("opcode_number").for_rules().keywords(&[Name("dns.opcode")]);
const RCODE: Field = Field::number("rcode_number")
    .for_rules()
    .keywords(&[Name("dns.rcode")])
    .names(&numbered::<24>(&RCODES, &[]));
const QUESTION_TYPE: Field = Field::number("rrtype")
    .for_rules()
    .keywords(&[Name("dns.rrtype")])
    .names(&numbered::<75>(&LOW_TYPES, &HIGH_TYPES))
    .repeated();
/// Every name in a response, wherever it stands.
const ANY_NAME: Field = Field::text("response.rrname").for_rules().to_client().repeated();

const fn grouped(path: &'static str) -> Field {
    Field::text(path).keywords(&[])
}

const fn grouped_number(path: &'static str) -> Field {
    Field::number(path).keywords(&[])
}

macro_rules! declared {
    ($($section:literal),*) => {
        &[
            QUERY, QUESTION_NAME, ANSWER_NAME, OPCODE, RCODE, QUESTION_TYPE, ANY_NAME,
            grouped("grouped.A"), grouped("grouped.NS"), grouped("grouped.CNAME"), grouped("grouped.NULL"),
            grouped("grouped.PTR"), grouped("grouped.MX"), grouped("grouped.TXT"), grouped("grouped.AAAA"),
            grouped("grouped.SOA.mname"), grouped("grouped.SOA.rname"), grouped_number("grouped.SOA.serial"),
            grouped_number("grouped.SOA.refresh"), grouped_number("grouped.SOA.retry"),
            grouped_number("grouped.SOA.expire"), grouped_number("grouped.SOA.minimum"),
            grouped("grouped.SRV.name"), grouped_number("grouped.SRV.port"),
            grouped_number("grouped.SRV.priority"), grouped_number("grouped.SRV.weight"),
            grouped("grouped.SSHFP.fingerprint"), grouped_number("grouped.SSHFP.algo"), grouped_number("grouped.SSHFP.type"),
            Field::number("version"), Field::text("type"), Field::number("id"), Field::text("flags"),
            Field::flag("qr"), Field::flag("aa"), Field::flag("tc"), Field::flag("rd"), Field::flag("ra"), Field::flag("z"),
            Field::number("opcode"), Field::text("rcode"), Field::text("queries.rrname"), Field::text("queries.rrtype"),
            Field::number("additionals.opt.code"), Field::text("additionals.opt.data"),
            $(
                Field::text(concat!($section, ".rrname")), Field::text(concat!($section, ".rrtype")),
                Field::number(concat!($section, ".ttl")), Field::text(concat!($section, ".rdata")),
                Field::text(concat!($section, ".srv.name")), Field::number(concat!($section, ".srv.port")),
                Field::text(concat!($section, ".soa.mname")), Field::text(concat!($section, ".soa.rname")),
                Field::number(concat!($section, ".srv.priority")), Field::number(concat!($section, ".srv.weight")),
                Field::number(concat!($section, ".soa.serial")), Field::number(concat!($section, ".soa.refresh")),
                Field::number(concat!($section, ".soa.retry")), Field::number(concat!($section, ".soa.expire")),
                Field::number(concat!($section, ".soa.minimum")), Field::text(concat!($section, ".sshfp.fingerprint")),
                Field::number(concat!($section, ".sshfp.algo")), Field::number(concat!($section, ".sshfp.type")),
            )*
        ]
    };
}
pub(super) const DECLARED: &[Field] = declared!("answers", "authorities", "additionals");

/// Calls `with` on a type's name in the IANA registry, or else on its number.
#[inline]
pub(super) fn with_type_name<T>(kind: u16, with: impl FnOnce(&str) -> T) -> T {
    let index = usize::from(kind);
    match LOW_TYPES
        .get(index)
        .or(HIGH_TYPES.get(index.wrapping_sub(FIRST_HIGH_TYPE)))
        .filter(|name| !name.is_empty())
    {
        Some(name) => with(name),
        None if kind == 99 => with("SPF"),
        None => with(itoa::Buffer::new().format(kind)),
    }
}

/// Writes a record's data: as `rdata` if it is one text, and otherwise as a group that is named after its type.
#[inline]
fn record_data(record: DnsRecord<'_>, out: &mut dyn Fields) {
    match record.data {
        DnsData::Address(IpAddr::V4(address)) => {
            let mut text = ArrayString::<16>::new();
            for octet in address.octets() {
                text.push_str(itoa::Buffer::new().format(octet));
                text.push('.');
            }
            out.bytes("rdata", &text.as_bytes()[..text.len() - 1]);
        }
        DnsData::Address(address) => {
            let mut text = ArrayString::<48>::new();
            let _ = write!(text, "{address}");
            out.bytes("rdata", text.as_bytes());
        }
        DnsData::Name(text) | DnsData::Text(text) | DnsData::Mail { exchange: text, .. } => {
            out.bytes("rdata", text)
        }
        DnsData::Other(bytes) if record.kind == NULL => out.bytes("rdata", bytes),
        DnsData::Service { priority, weight, port, target } => {
            out.open_group("srv");
            [("priority", priority), ("weight", weight), ("port", port)]
                .into_iter()
                .for_each(|(name, value)| out.number(name, value.into()));
            out.bytes("name", target);
            out.close();
        }
        DnsData::Authority { mname, rname, serial, refresh, retry, expire, minimum } => {
            out.open_group("soa");
            out.bytes("mname", mname);
            out.bytes("rname", rname);
            let numbers = [
                ("serial", serial),
                ("refresh", refresh),
                ("retry", retry),
                ("expire", expire),
                ("minimum", minimum),
            ];
            numbers.into_iter().for_each(|(name, value)| out.number(name, value.into()));
            out.close();
        }
        DnsData::Other([algorithm, kind, fingerprint @ ..]) if record.kind == SSHFP => {
            out.open_group("sshfp");
            out.bytes("fingerprint", hex_with_colons(fingerprint).as_bytes());
            out.number("algo", (*algorithm).into());
            out.number("type", (*kind).into());
            out.close();
        }
        _ => {}
    }
}

/// The names that a record has: its own, and those in its data.
fn names_in(record: DnsRecord<'_>) -> impl Iterator<Item = &[u8]> {
    let in_data: [Option<&[u8]>; 2] = match record.data {
        DnsData::Name(name)
        | DnsData::Mail { exchange: name, .. }
        | DnsData::Service { target: name, .. } => [Some(name), None],
        DnsData::Authority { mname, rname, .. } => [Some(mname), Some(rname)],
        _ => [None; 2],
    };
    std::iter::once(record.name).chain(in_data.into_iter().flatten())
}

impl DnsMessage {
    /// Lists the data of the answers by their types.
    fn grouped_fields(&self, out: &mut dyn Fields) {
        let has_data = |answer: &DnsRecord<'_>| match answer.data {
            DnsData::Other(bytes) => answer.kind == NULL || answer.kind == SSHFP && bytes.len() >= 2,
            _ => true,
        };
        let kinds = self
            .answers()
            .filter(has_data)
            .fold(0u64, |kinds, answer| kinds | 1u64.unbounded_shl(answer.kind.into()));
        let mut present = GROUPED.into_iter().filter(|(_, kind)| kinds >> kind & 1 != 0).peekable();
        if present.peek().is_some() {
            out.open_group("grouped");
            for (name, kind) in present {
                out.open_list(name);
                self.answers()
                    .filter(|answer| answer.kind == kind)
                    .for_each(|answer| record_data(answer, out));
                out.close();
            }
            out.close();
        }
    }
}

/// The options of EDNS, such as a client's subnet or a cookie (RFC 6891, 6.1.2).
fn edns_options(options: &[u8], out: &mut dyn Fields) {
    let mut options = Reader(options);
    out.open_list("opt");
    while let Ok(code) = options.u16()
        && let Ok(data) = options.counted(2)
    {
        out.open_group("option");
        out.number("code", code.into());
        out.bytes("data", const_hex::encode(data).as_bytes());
        out.close();
    }
    out.close();
}

fn record(record: DnsRecord<'_>, out: &mut dyn Fields) {
    out.open_group("record");
    out.bytes("rrname", record.name);
    with_type_name(record.kind, |name| out.bytes("rrtype", name.as_bytes()));
    out.number("ttl", record.ttl.into());
    match record.data {
        DnsData::Other(options) if record.kind == OPT => edns_options(options, out),
        _ => record_data(record, out),
    }
    out.close();
}

impl Message for DnsMessage {
    /// Both ends of a flow may ask, as where a server sends a notification.
    #[inline]
    fn role(&self) -> Option<Direction> {
        Some(if self.is_response() { Direction::ToClient } else { Direction::ToServer })
    }

    fn buffers(&self, _: Direction, out: &mut Buffers<'_>) {
        out.put_number(&OPCODE, (self.flags >> 11 & 15).into());
        out.put_number(&RCODE, self.extended_rcode().into());
        for question in self.questions() {
            out.put(&QUERY, question.name);
            out.put(&QUESTION_NAME, question.name);
            out.put_number(&QUESTION_TYPE, question.kind.into());
        }
        self.answers().for_each(|answer| out.put(&ANSWER_NAME, answer.name));
        if self.is_response() && out.wants(&ANY_NAME) {
            let in_records = (1..=3)
                .flat_map(|index| self.section(index))
                .filter(|record| record.kind != OPT)
                .flat_map(names_in);
            self.questions()
                .map(|question| question.name)
                .chain(in_records)
                .for_each(|name| out.put(&ANY_NAME, name));
        }
        if out.wants_event_fields() {
            self.fields(out);
        }
    }

    fn fields(&self, out: &mut dyn Fields) {
        out.number("version", 3);
        out.bytes("type", if self.is_response() { b"response" } else { b"request" });
        out.number("id", self.id.into());
        let zeros = (self.flags | 1).leading_zeros() as usize / 4;
        out.bytes("flags", &crate::common::text::hex16(self.flags)[zeros..]);
        FLAGS.iter().filter(|flag| self.flags & flag.1 != 0).for_each(|flag| out.flag(flag.0, true));
        out.number("opcode", (self.flags >> 11 & 15).into());
        with_rcode_name(self.extended_rcode(), |name| out.bytes("rcode", name.as_bytes()));
        out.open_list("queries");
        for question in self.questions() {
            out.open_group("query");
            out.bytes("rrname", question.name);
            with_type_name(question.kind, |name| out.bytes("rrtype", name.as_bytes()));
            out.close();
        }
        out.close();
        for (index, name) in [(1, "answers"), (2, "authorities"), (3, "additionals")] {
            // OPT is a part of the header in a record's form, so it is shown only for its options.
            let is_shown = |record: &DnsRecord<'_>| {
                record.kind != OPT || index == 3 && matches!(record.data, DnsData::Other([_, _, _, _, ..]))
            };
            let mut records = self.section(index).filter(is_shown).peekable();
            if records.peek().is_some() {
                out.open_list(name);
                records.for_each(|one| record(one, out));
                out.close();
            }
        }
        self.grouped_fields(out);
    }
}
