//! The clear part of a handshake, as subscribers get it.

use std::borrow::Cow;
use std::fmt;

use flowmill_core::{Direction, Flow};

use super::certificate;
use super::fingerprint::{Ja3, ja4};
use super::hello::{Hello, extension};
use crate::common::wire::Reader;

/// The hellos of a TLS connection and the certificates of its ends, as far as they were seen.
///
/// It keeps their bytes, and each method works its answer out, so nothing is hashed or decoded unasked.
#[derive(Clone, Default)]
pub struct TlsHandshake {
    /// The bodies of the messages.
    pub(super) client_hello: Vec<u8>,
    pub(super) server_hello: Vec<u8>,
    pub(super) encrypted_extensions: Vec<u8>,
    /// The bodies of the Certificate messages, in the form of TLS 1.2.
    pub(super) chains: [Vec<u8>; 2],
    /// Whether the server changed ciphers straight after its hello.
    pub(super) was_abbreviated: bool,
    /// Whether the client's hello had the format of SSL 2, which has no fingerprint.
    pub(super) has_ssl2_hello: bool,
    /// Whether each end has begun its key exchange message.
    pub(super) has_key_exchange: [bool; 2],
    /// When rules are shown it, in seconds since 1970.
    pub(super) seconds: u64,
    /// The protocol that the flow started with, as before STARTTLS.
    pub(super) original_protocol: Option<&'static str>,
}

impl TlsHandshake {
    pub(super) fn client(&self) -> Option<Hello<'_>> {
        Hello::new(&self.client_hello, true)
    }

    pub(super) fn server(&self) -> Option<Hello<'_>> {
        Hello::new(&self.server_hello, false)
    }

    /// The server's extensions that hold its choice of a protocol.
    pub(super) fn server_choices(&self) -> Option<Hello<'_>> {
        Hello::of_extensions(&self.encrypted_extensions).or_else(|| self.server())
    }

    /// The name that the client asked for, as the bytes that it sent.
    pub fn sni(&self) -> Option<&[u8]> {
        self.client()?.server_name()
    }

    /// The version that the server chose, such as `0x0304` for TLS 1.3.
    pub fn version(&self) -> Option<u16> {
        self.server().map(|hello| hello.chosen_version())
    }

    /// The version at the start of the client's hello. TLS 1.3 poses as 1.2 there.
    pub fn client_version(&self) -> Option<u16> {
        self.client().map(|hello| hello.version)
    }

    /// The cipher suite that the server chose.
    pub fn cipher(&self) -> Option<u16> {
        Reader(self.server()?.ciphers).u16().ok()
    }

    /// The application protocols that the client offered, such as `h2`.
    pub fn client_alpns(&self) -> impl Iterator<Item = &[u8]> {
        self.client().into_iter().flat_map(|hello| hello.protocols())
    }

    /// The one that the server chose. In TLS 1.3 that takes the keys.
    pub fn server_alpn(&self) -> Option<&[u8]> {
        self.server_choices()?.protocols().next()
    }

    /// Whether an earlier session was resumed.
    pub fn is_resumed(&self) -> bool {
        self.was_abbreviated
            || self.server().is_some_and(|hello| hello.extension(extension::PRE_SHARED_KEY).is_some())
    }

    /// The server's certificates in DER, its own first. In TLS 1.3 that takes the keys.
    pub fn certificates(&self) -> impl Iterator<Item = &[u8]> {
        self.chain(Direction::ToClient)
    }

    /// The client's certificates in DER, its own first, if the server asked for them. In TLS 1.3 that takes the keys.
    pub fn client_certificates(&self) -> impl Iterator<Item = &[u8]> {
        self.chain(Direction::ToServer)
    }

    pub(super) fn chain(&self, direction: Direction) -> impl Iterator<Item = &[u8]> {
        let mut chain = Reader(&self.chains[direction]).at(3);
        std::iter::from_fn(move || chain.counted(3).ok())
    }

    /// The subject of the server's certificate, such as `O=Example, CN=example.org`.
    pub fn subject(&self) -> Option<String> {
        let name = certificate::name(certificate::parse(self.certificates().next()?)?.subject());
        Some(String::from_utf8_lossy(&name).into_owned())
    }

    /// Its issuer.
    pub fn issuer(&self) -> Option<String> {
        let name = certificate::name(certificate::parse(self.certificates().next()?)?.issuer());
        Some(String::from_utf8_lossy(&name).into_owned())
    }

    /// The client's JA3 hash, if all of its hello was seen.
    pub fn ja3(&self) -> Option<String> {
        Some(Ja3::new(&self.client()?, true)?.hash().to_string())
    }

    /// The server's JA3S hash.
    pub fn ja3s(&self) -> Option<String> {
        Some(Ja3::new(&self.server()?, false)?.hash().to_string())
    }

    /// The client's JA4 fingerprint.
    pub fn ja4(&self) -> Option<String> {
        Some(ja4(&self.client()?, 't')?.to_string())
    }

    /// A hello of SSL 2 counts, since it cannot hold a name.
    pub(super) fn has_whole_client_hello(&self) -> bool {
        self.has_ssl2_hello || self.client().is_some_and(|hello| hello.is_whole)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.client_hello.is_empty()
            && self.server_hello.is_empty()
            && self.chains.iter().all(Vec::is_empty)
            && !self.has_ssl2_hello
    }

    /// Takes what it shows of its flow, before it is emitted.
    pub(super) fn note_flow(&mut self, flow: &Flow) {
        self.seconds = flow.last_seen().as_secs();
        self.original_protocol = flow.original_protocol();
    }

    pub(super) fn memory(&self) -> usize {
        let messages = [&self.client_hello, &self.server_hello, &self.encrypted_extensions];
        messages.into_iter().chain(&self.chains).map(Vec::capacity).sum()
    }

    pub(super) fn clear(&mut self) {
        let messages = [&mut self.client_hello, &mut self.server_hello, &mut self.encrypted_extensions];
        for buffer in messages.into_iter().chain(&mut self.chains) {
            buffer.clear();
            buffer.shrink_to(16 << 10);
        }
        self.was_abbreviated = false;
        self.has_ssl2_hello = false;
        self.has_key_exchange = [false; 2];
    }

    /// As Suricata spells it.
    pub(super) fn version_name(&self) -> Cow<'static, str> {
        match self.version() {
            Some(0x0002) => "SSLv2",
            Some(0x0300) => "SSLv3",
            Some(0x0301) => "TLSv1",
            Some(0x0302) => "TLS 1.1",
            Some(0x0303) => "TLS 1.2",
            // Drafts before the sixteenth had this number too, and gave it outside an extension.
            Some(0x0304) if self.server().is_some_and(|hello| hello.version == 0x0304) => "TLS 1.3 draft-<16",
            Some(0x0304) => "TLS 1.3",
            Some(0x7F00..=0x7F0F) => "TLS 1.3 draft-<16",
            Some(draft @ 0x7F10..=0x7F1C) => return format!("TLS 1.3 draft-{}", draft & 0xFF).into(),
            Some(draft @ 0xFB14..=0xFB1A) => return format!("TLS 1.3 draft-{}-fb", draft & 0xFF).into(),
            _ => "UNDETERMINED",
        }
        .into()
    }
}

/// Such as `example.org TLS 1.3`, with `-` for no name. It is safe for a terminal.
impl fmt::Display for TlsHandshake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.sni().unwrap_or(b"-").escape_ascii(), self.version_name())
    }
}

impl fmt::Debug for TlsHandshake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TlsHandshake({self})")
    }
}
