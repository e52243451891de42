//! A message's fields, named as in version 3 of Suricata's DNS records.

use std::fmt::Write;

use arrayvec::ArrayString;
use flowmill_core::Keyword::Name;
use flowmill_core::{Buffers, Direction, Field, Fields, Message};

use super::message::kind::OPT;
use super::{DnsData, DnsMessage, DnsRecord};

/// Calls `with` on a response code's name in the IANA registry, or else on its number.
#[inline]
pub(super) fn with_rcode_name<T>(rcode: u16, with: impl FnOnce(&str) -> T) -> T {
    #[rustfmt::skip]
    const NAMES: [&str; 24] = [
        "NOERROR", "FORMERR", "SERVFAIL", "NXDOMAIN", "NOTIMP", "REFUSED", "YXDOMAIN", "YXRRSET", "NXRRSET", "NOTAUTH",
        "NOTZONE", "DSOTYPENI", "12", "13", "14", "15", "BADVERS", "BADKEY", "BADTIME", "BADMODE", "BADNAME", "BADALG",
        "BADTRUNC", "BADCOOKIE",
    ];
    match NAMES.get(usize::from(rcode)) {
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
const RCODE: Field = Field::number("rcode_number").for_rules().keywords(&[Name("dns.rcode")]).to_client();
const QUESTION_TYPE: Field = Field::number("rrtype").for_rules().keywords(&[Name("dns.rrtype")]).repeated();

macro_rules! declared {
    ($($section:literal),*) => {
        &[
            QUERY, QUESTION_NAME, ANSWER_NAME, OPCODE, RCODE, QUESTION_TYPE,
            Field::number("version"), Field::text("type"), Field::number("id"), Field::text("flags"),
            Field::flag("qr"), Field::flag("aa"), Field::flag("tc"), Field::flag("rd"), Field::flag("ra"), Field::flag("z"),
            Field::number("opcode"), Field::text("rcode"), Field::text("queries.rrname"), Field::text("queries.rrtype"),
            $(
                Field::text(concat!($section, ".rrname")), Field::text(concat!($section, ".rrtype")),
                Field::number(concat!($section, ".ttl")), Field::text(concat!($section, ".rdata")),
                Field::text(concat!($section, ".srv.name")), Field::number(concat!($section, ".srv.port")),
                Field::text(concat!($section, ".soa.mname")), Field::text(concat!($section, ".soa.rname")),
                Field::number(concat!($section, ".srv.priority")), Field::number(concat!($section, ".srv.weight")),
                Field::number(concat!($section, ".soa.serial")), Field::number(concat!($section, ".soa.refresh")),
                Field::number(concat!($section, ".soa.retry")), Field::number(concat!($section, ".soa.expire")),
                Field::number(concat!($section, ".soa.minimum")),
            )*
        ]
    };
}
pub(super) const DECLARED: &[Field] = declared!("answers", "authorities", "additionals");

/// Calls `with` on a type's name in the IANA registry, or else on its number.
#[inline]
pub(super) fn with_type_name<T>(kind: u16, with: impl FnOnce(&str) -> T) -> T {
    #[rustfmt::skip]
    const LOW: [&str; 66] = [
        "", "A", "NS", "MD", "MF", "CNAME", "SOA", "MB", "MG", "MR", "NULL", "WKS", "PTR", "HINFO", "MINFO", "MX",
        "TXT", "RP", "AFSDB", "X25", "ISDN", "RT", "NSAP", "NSAPPTR", "SIG", "KEY", "PX", "GPOS", "AAAA", "LOC",
        "NXT", "EID", "NIMLOC", "SRV", "ATMA", "NAPTR", "KX", "CERT", "A6", "DNAME", "SINK", "OPT", "APL", "DS",
        "SSHFP", "IPSECKEY", "RRSIG", "NSEC", "DNSKEY", "DHCID", "NSEC3", "NSEC3PARAM", "TLSA", "SMIMEA", "", "HIP",
        "", "", "", "CDS", "CDNSKEY", "OPENPGPKEY", "CSYNC", "ZONEMD", "SVCB", "HTTPS",
    ];
    const HIGH: [&str; 9] = ["TKEY", "TSIG", "IXFR", "AXFR", "MAILB", "MAILA", "ANY", "URI", "CAA"];
    let index = usize::from(kind);
    match LOW.get(index).or(HIGH.get(index.wrapping_sub(249))).filter(|name| !name.is_empty()) {
        Some(name) => with(name),
        None if kind == 99 => with("SPF"),
        None => with(itoa::Buffer::new().format(kind)),
    }
}

fn record(record: DnsRecord<'_>, out: &mut dyn Fields) {
    out.open_group("record");
    out.bytes("rrname", record.name);
    with_type_name(record.kind, |name| out.bytes("rrtype", name.as_bytes()));
    out.number("ttl", record.ttl.into());
    match record.data {
        DnsData::Address(address) => {
            let mut text = ArrayString::<48>::new();
            let _ = write!(text, "{address}");
            out.bytes("rdata", text.as_bytes());
        }
        DnsData::Name(text) | DnsData::Text(text) | DnsData::Mail { exchange: text, .. } => {
            out.bytes("rdata", text)
        }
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
        DnsData::Other(_) => {}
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
            // OPT is a part of the header in a record's form.
            let mut records = self.section(index).filter(|record| record.kind != OPT).peekable();
            if records.peek().is_some() {
                out.open_list(name);
                records.for_each(|one| record(one, out));
                out.close();
            }
        }
    }
}
