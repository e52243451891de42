//! What events, filters and rules see of a handshake.

use flowmill_core::Keyword::{self, CaselessContent, Content, Name, Store};
use flowmill_core::{Buffers, Direction, Field, Fields, Message, Shorthand};

use super::fingerprint::{Ja3, highest_version, ja4};
use super::hello::Hello;
use super::{TlsHandshake, certificate};
use crate::common::names::{Expansion, Names, number_named};

/// For rules, this is a field of the certificate of whichever end sends the head.
const fn of_certificate(path: &'static str) -> Field {
    Field::text(path).apart(Direction::ToServer)
}

const ALPN: &[Keyword] = &[Name("tls.alpn")];
const CERTIFICATE: Field = of_certificate("certs").for_rules().repeated().keywords(&[
    Name("tls.certs"),
    Store("tls.store"),
    Store("tls_store"),
]);
const VERSION: Field = Field::number("version_number")
    .for_rules()
    .keywords(&[Name("tls.version"), Name("ssl_version")])
    .names(&[
        ("sslv2", 0x0002),
        ("sslv3", 0x0300),
        ("tls1.0", 0x0301),
        ("tls1.1", 0x0302),
        ("tls1.2", 0x0303),
        ("tls1.3", 0x0304),
        ("1.0", 0x0301),
        ("1.1", 0x0302),
        ("1.2", 0x0303),
        ("1.3", 0x0304),
    ]);
const HELLOS: Names = &[("client_hello", 0), ("server_hello", 1)];
/// No handshake is in the state that Suricata calls `unknown`.
const STATES: Names =
    &[("client_hello", 0), ("server_hello", 1), ("client_keyx", 2), ("server_keyx", 3), ("unknown", 4)];
const HELLO: Field = Field::number("hello").for_rules().names(HELLOS);
const STATE: Field = Field::number("state").in_updates().names(STATES);
pub(super) const SHORTHANDS: &[Shorthand] = &[("ssl_state", state)];

/// Most rules name only a hello. They need no updates, and keep their fast patterns.
fn state(list: &str) -> Expansion {
    let is_hello = |name: &str| number_named(HELLOS, name.trim().trim_start_matches('!')).is_ok();
    Ok(vec![(if list.split([',', '|']).all(is_hello) { "tls.hello" } else { "tls.state" }, list.into())])
}

// A hello's random bytes, and the two parts of them that TLS 1.2 has.
const RANDOM: Field = Field::text("random").for_rules();
const RANDOM_TIME: Field = Field::text("random_time").for_rules();
const RANDOM_BYTES: Field = Field::text("random_bytes").for_rules();
const CHAIN_LEN: Field = Field::number("cert_chain_len").for_rules().apart(Direction::ToServer);
const NOT_BEFORE: Field = Field::number("valid_from")
    .for_rules()
    .keywords(&[Name("tls_cert_notbefore")])
    .date()
    .apart(Direction::ToServer);
const NOT_AFTER: Field = Field::number("valid_until")
    .for_rules()
    .keywords(&[Name("tls_cert_notafter")])
    .date()
    .apart(Direction::ToServer);
const EXPIRED: Field =
    Field::flag("expired").for_rules().keywords(&[Name("tls_cert_expired")]).apart(Direction::ToServer);
const VALID: Field =
    Field::flag("valid").for_rules().keywords(&[Name("tls_cert_valid")]).apart(Direction::ToServer);
// QUIC has these too.
pub(crate) const JA3_HASH: Field =
    Field::text("ja3.hash").keywords(&[Name("ja3.hash"), Name("ja3_hash")]).to_server();
pub(crate) const JA3_TEXT: Field =
    Field::text("ja3.string").keywords(&[Name("ja3.string"), Name("ja3_string")]).to_server();
pub(crate) const JA4: Field = Field::text("ja4").keywords(&[Name("ja4.hash"), Name("ja4_hash")]).to_server();

pub(super) const DECLARED: &[Field] = &[
    Field::text("sni").keywords(&[Name("tls.sni"), Name("tls_sni")]).to_server().domain_name(),
    Field::text("version").keywords(&[]),
    Field::text("from_proto").keywords(&[]),
    Field::flag("session_resumed").to_client(),
    of_certificate("subject").keywords(&[
        Name("tls.cert_subject"),
        Name("tls_cert_subject"),
        Content("tls.subject"),
    ]),
    of_certificate("issuerdn").keywords(&[
        Name("tls.cert_issuer"),
        Name("tls_cert_issuer"),
        Content("tls.issuerdn"),
    ]),
    of_certificate("serial").keywords(&[Name("tls.cert_serial"), Name("tls_cert_serial")]),
    of_certificate("notbefore"),
    of_certificate("notafter"),
    of_certificate("subjectaltname").repeated(),
    of_certificate("fingerprint").keywords(&[
        Name("tls.cert_fingerprint"),
        Name("tls_cert_fingerprint"),
        CaselessContent("tls.fingerprint"),
    ]),
    Field::text("client.subject").keywords(&[]),
    Field::text("client.issuerdn").keywords(&[]),
    Field::text("client.serial").keywords(&[]),
    Field::text("client.notbefore").keywords(&[]),
    Field::text("client.notafter").keywords(&[]),
    Field::text("client.subjectaltname").keywords(&[]),
    Field::text("client.fingerprint").keywords(&[]),
    JA3_HASH,
    JA3_TEXT,
    Field::text("ja3s.hash").keywords(&[Name("ja3s.hash")]).to_client(),
    Field::text("ja3s.string").keywords(&[Name("ja3s.string")]).to_client(),
    JA4,
    Field::text("client_alpns").keywords(ALPN).to_server().repeated(),
    Field::text("server_alpns").keywords(ALPN).to_client().repeated(),
    CERTIFICATE,
    VERSION,
    HELLO,
    STATE,
    RANDOM,
    RANDOM_TIME,
    RANDOM_BYTES,
    CHAIN_LEN,
    NOT_BEFORE,
    NOT_AFTER,
    EXPIRED,
    VALID,
];

fn protocols(name: &'static str, hello: &Hello<'_>, out: &mut dyn Fields) {
    let mut protocols = hello.protocols().peekable();
    if protocols.peek().is_some() {
        out.open_list(name);
        protocols.for_each(|protocol| out.bytes("protocol", protocol));
        out.close();
    }
}

/// The fields of a client's hello, over TCP (`t`) or QUIC (`q`).
pub(crate) fn client_fields(hello: &Hello<'_>, transport: char, out: &mut dyn Fields) {
    client_fields_with(hello, ja4(hello, transport).as_deref(), out);
}

fn client_fields_with(hello: &Hello<'_>, ja4: Option<&str>, out: &mut dyn Fields) {
    if let Some(name) = hello.server_name() {
        out.bytes("sni", name);
    }
    if let Some(ja3) = Ja3::new(hello, true) {
        ja3.fields("ja3", out);
    }
    if let Some(ja4) = ja4 {
        out.bytes("ja4", ja4.as_bytes());
    }
    protocols("client_alpns", hello, out);
}

impl Message for TlsHandshake {
    fn fields(&self, out: &mut dyn Fields) {
        if let Some(protocol) = self.original_protocol {
            out.bytes("from_proto", protocol.as_bytes());
        }
        out.bytes("version", self.version_name().as_bytes());
        if let Some(hello) = self.client() {
            client_fields(&hello, 't', out);
        }
        self.server_fields(out);
        if self.client_certificates().next().is_some() {
            out.open_group("client");
            self.client_certificate_fields(out);
            out.close();
        }
    }

    fn buffers(&self, direction: Direction, out: &mut Buffers<'_>) {
        out.put_number(&STATE, direction as u64 + if self.has_key_exchange[direction] { 2 } else { 0 });
        // The client's certificates come in a head of their own, after that of its hello.
        if direction == Direction::ToServer && self.client_certificates().next().is_some() {
            if out.wants_event_fields() {
                self.client_certificate_fields(out);
            }
            out.set_apart();
            return self.chain_buffers(direction, out);
        }
        if let Some(random) = [&self.client_hello, &self.server_hello][direction].get(2..34) {
            out.put_number(&HELLO, direction as u64);
            out.put(&RANDOM, random);
            out.put(&RANDOM_TIME, &random[..4]);
            out.put(&RANDOM_BYTES, &random[4..]);
        }
        let version = match direction {
            _ if !out.wants(&VERSION) => None,
            Direction::ToServer => self.client().map(|hello| highest_version(&hello)),
            Direction::ToClient => self.version(),
        };
        if let Some(version) = version {
            out.put_number(&VERSION, version.into());
        }
        if direction == Direction::ToClient {
            if out.wants_event_fields() {
                self.server_fields(out);
            }
            self.chain_buffers(direction, out);
        } else if let Some(hello) = self.client().filter(|_| out.wants_event_fields()) {
            // Few rules ask for JA4, which takes two sorts and two hashes.
            let ja4 = out.wants(&JA4).then(|| ja4(&hello, 't')).flatten();
            client_fields_with(&hello, ja4.as_deref(), out);
        }
    }
}

impl TlsHandshake {
    /// What only rules see of the certificates that go in `direction`.
    fn chain_buffers(&self, direction: Direction, out: &mut Buffers<'_>) {
        let Some(own) = self.chain(direction).next() else { return };
        self.chain(direction).for_each(|der| out.put(&CERTIFICATE, der));
        out.put_number(&CHAIN_LEN, self.chain(direction).count() as u64);
        if [NOT_BEFORE, NOT_AFTER, EXPIRED, VALID].iter().any(|field| out.wants(field))
            && let Some(parsed) = certificate::parse(own)
        {
            let validity = parsed.validity();
            let is_valid = (validity.not_before.timestamp()..=validity.not_after.timestamp())
                .contains(&(self.seconds as i64));
            out.put_number(&NOT_BEFORE, certificate::date_as_number(validity.not_before));
            out.put_number(&NOT_AFTER, certificate::date_as_number(validity.not_after));
            out.put_number(&VALID, is_valid.into());
            out.put_number(&EXPIRED, (!is_valid).into());
        }
    }

    /// The fields of the client's own certificate.
    fn client_certificate_fields(&self, out: &mut dyn Fields) {
        if let Some(der) = self.client_certificates().next() {
            certificate::fields(der, out);
        }
    }

    /// The fields of the server's hello and certificate.
    fn server_fields(&self, out: &mut dyn Fields) {
        if let Some(hello) = self.server() {
            if let Some(ja3) = Ja3::new(&hello, false) {
                ja3.fields("ja3s", out);
            }
            protocols("server_alpns", &self.server_choices().unwrap_or(hello), out);
        }
        if self.is_resumed() {
            out.flag("session_resumed", true);
        }
        if let Some(der) = self.certificates().next() {
            certificate::fields(der, out);
        }
    }
}
