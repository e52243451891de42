//! Taking the buffers that rules need out of messages.

pub(crate) mod files;
mod http;
mod uri;

use flowmill_core::staged::Preview;
use flowmill_core::{Direction, Fields, Interest, Value};
use flowmill_proto::dns::DnsMessage;
use flowmill_proto::http::HttpExchange;
use flowmill_proto::quic::QuicHello;
use flowmill_proto::ssh::SshBanners;
use flowmill_proto::tls::TlsHandshake;

use crate::buffer::{Buffer, BufferSet, Packed};

/// The buffers that are fields of the event log: each with its group there, and its name.
const TLS_FIELDS: &[(&str, &str, Buffer)] = &[
    ("", "sni", Buffer::Sni),
    ("ja3", "hash", Buffer::Ja3),
    ("ja3", "string", Buffer::Ja3Text),
    ("", "ja4", Buffer::Ja4),
    ("client_alpns", "protocol", Buffer::Alpn),
    ("ja3s", "hash", Buffer::Ja3s),
    ("ja3s", "string", Buffer::Ja3sText),
    ("server_alpns", "protocol", Buffer::Alpn),
    ("", "subject", Buffer::Subject),
    ("", "issuerdn", Buffer::Issuer),
    ("", "serial", Buffer::Serial),
    ("", "fingerprint", Buffer::Fingerprint),
    ("subjectaltname", "name", Buffer::AltName),
];
const QUIC_FIELDS: &[(&str, &str, Buffer)] = &[
    ("", "sni", Buffer::QuicSni),
    ("", "ua", Buffer::QuicAgent),
    ("ja3", "hash", Buffer::Ja3),
    ("ja3", "string", Buffer::Ja3Text),
    ("", "ja4", Buffer::Ja4),
];

/// Adds the messages that have a buffer for which `reads` holds. It is given a test of buffers.
pub(crate) fn ask_for(interest: Interest, reads: impl Fn(&dyn Fn(Buffer) -> bool) -> bool) -> Interest {
    type Ask = fn(Interest) -> Interest;
    let askers: [(&str, Ask); 5] = [
        ("http", Interest::heads::<HttpExchange>),
        ("dns", Interest::heads::<DnsMessage>),
        ("tls", Interest::heads::<TlsHandshake>),
        ("quic", Interest::heads::<QuicHello>),
        ("ssh", Interest::heads::<SshBanners>),
    ];
    let needed =
        askers.into_iter().filter(|(protocol, _)| reads(&|buffer| buffer.protocols().contains(protocol)));
    needed.fold(interest, |interest, (_, ask)| ask(interest))
}

/// Packs the buffers that are wanted.
struct Packer<'a> {
    wanted: BufferSet,
    out: &'a mut Vec<u8>,
}

impl Packer<'_> {
    #[inline]
    fn write(&mut self, buffer: Buffer, write: impl FnOnce(&mut Vec<u8>)) {
        if self.wanted.has(buffer) {
            Packed::append(self.out, buffer, write);
        }
    }

    #[inline]
    fn put(&mut self, buffer: Buffer, text: &[u8]) {
        self.write(buffer, |out| out.extend_from_slice(text));
    }

    fn fields(&mut self, table: &'static [(&str, &str, Buffer)], list: impl FnOnce(&mut dyn Fields)) {
        if table.iter().any(|field| self.wanted.has(field.2)) {
            list(&mut Picker { packer: self, table, group: "" });
        }
    }

    fn dns(&mut self, message: &DnsMessage) {
        self.put(Buffer::Opcode, &[(message.flags() >> 11 & 15) as u8]);
        self.put(Buffer::Rcode, &message.extended_rcode().to_be_bytes());
        for question in message.questions() {
            self.put(Buffer::Query, question.name);
            self.put(Buffer::QuestionName, question.name);
            self.put(Buffer::QuestionType, &question.kind.to_be_bytes());
        }
        message.answers().for_each(|answer| self.put(Buffer::AnswerName, answer.name));
    }

    fn tls(&mut self, handshake: &TlsHandshake, role: Direction) {
        // The client's certificates come in a preview of their own, after that of its hello.
        if role == Direction::ToServer && handshake.client_certificates().next().is_some() {
            self.fields(TLS_FIELDS, |out| handshake.client_certificate_fields(out));
            return handshake.client_certificates().for_each(|der| self.put(Buffer::Certificate, der));
        }
        let version = [handshake.client_version(), handshake.version()][role];
        version.inspect(|version| self.put(Buffer::TlsVersion, &version.to_be_bytes()));
        self.fields(TLS_FIELDS, |out| handshake.fields_of(role, out));
        if role == Direction::ToClient {
            handshake.certificates().for_each(|der| self.put(Buffer::Certificate, der));
        }
    }
}

struct Picker<'a, 'b> {
    packer: &'a mut Packer<'b>,
    table: &'static [(&'static str, &'static str, Buffer)],
    group: &'static str,
}

impl Fields for Picker<'_, '_> {
    fn value(&mut self, name: &'static str, value: Value<'_>) {
        if let (Some(field), Value::Bytes(text)) =
            (self.table.iter().find(|field| (field.0, field.1) == (self.group, name)), value)
        {
            self.packer.put(field.2, text);
        }
    }

    fn open_group(&mut self, name: &'static str) {
        self.group = name;
    }

    fn open_list(&mut self, name: &'static str) {
        self.group = name;
    }

    fn close(&mut self) {
        self.group = "";
    }
}

/// Room for taking buffers out.
#[derive(Default)]
pub(crate) struct Extractor {
    packed: Vec<u8>,
    headers: http::Headers,
}

impl Extractor {
    /// The direction of the preview by its protocol's roles, and those of its buffers that are wanted in it.
    pub(crate) fn extract(
        &mut self,
        preview: &Preview<'_>,
        wanted: &[BufferSet; 2],
    ) -> (Direction, Packed<'_>) {
        let (message, dns) = (preview.message, preview.message.downcast_ref::<DnsMessage>());
        let role = dns.map_or(preview.role, |dns| Direction::BOTH[usize::from(dns.is_response())]);
        self.packed.clear();
        let mut packer = Packer { wanted: wanted[role], out: &mut self.packed };
        if let Some(exchange) = message.downcast_ref() {
            packer.http(exchange, role, &mut self.headers);
        } else if let Some(dns) = dns {
            packer.dns(dns);
        } else if let Some(handshake) = message.downcast_ref() {
            packer.tls(handshake, role);
        } else if let Some(banners) = message.downcast_ref::<SshBanners>() {
            if let Some(banner) = [banners.client(), banners.server()][role] {
                packer.put(Buffer::SshVersion, banner.protocol);
                packer.put(Buffer::SshSoftware, banner.software);
            }
        } else {
            packer.fields(QUIC_FIELDS, |out| message.fields(out));
        }
        (role, Packed(&self.packed))
    }
}
