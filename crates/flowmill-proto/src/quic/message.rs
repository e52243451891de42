//! The start of a QUIC connection, as subscribers get it.

use std::fmt;

use super::packet::is_google;
use crate::common::wire::Reader;
use crate::tls::fingerprint::{Ja3, ja4};
use crate::tls::hello::Hello;

/// A QUIC connection's version, and what its client said in its Initial packets, as far as that was seen.
///
/// The server's hello comes later, and gives only [a head](flowmill_core::Module::on_head). That has the client's values too.
#[derive(Clone, Default)]
pub struct QuicHello {
    pub(super) version: u32,
    /// A TLS ClientHello with its header, or Google's CHLO.
    pub(super) bytes: Vec<u8>,
    /// In the server's head, its ServerHello with its header.
    pub(super) answer: Vec<u8>,
    pub(super) transaction: u32,
}

impl QuicHello {
    pub(super) fn tls(&self) -> Option<Hello<'_>> {
        Hello::new(self.bytes.strip_prefix(&[1])?.get(3..)?, true)
    }

    pub(super) fn server_hello(&self) -> Option<Hello<'_>> {
        Hello::new(self.answer.strip_prefix(&[2])?.get(3..)?, false)
    }

    /// A value in a CHLO, which has a table of tags and of the offsets at which their values end.
    pub(super) fn tagged(&self, wanted: &[u8; 4]) -> Option<&[u8]> {
        let (table, values) = self.table_and_values()?;
        let mut start: usize = 0;
        for [tag @ .., a, b, c, d] in table {
            let end = u32::from_le_bytes([*a, *b, *c, *d]) as usize;
            if tag == wanted {
                return values.get(start..end);
            }
            start = end;
        }
        None
    }

    fn table_and_values(&self) -> Option<(&[[u8; 8]], &[u8])> {
        let mut hello = Reader(self.bytes.strip_prefix(b"CHLO")?);
        let count = hello.len_le(4).ok()? & 0xFFFF;
        Some((hello.up_to(8 * count).as_chunks().0, hello.0))
    }

    /// The text of the CYU fingerprint, which is Google's number of the version and the tags of its CHLO.
    pub(super) fn cyu(&self) -> Option<Vec<u8>> {
        let (table, _) = self.table_and_values()?;
        let names = table.iter().flat_map(|entry| entry[..4].split(|&byte| byte == 0).next());
        Some([&self.version.to_be_bytes()[2..], b",", &names.collect::<Vec<&[u8]>>().join(&b'-')].concat())
    }

    /// Whether the rest of the hello would add nothing.
    pub(super) fn is_enough(bytes: &[u8]) -> bool {
        match bytes {
            [b'C', b'H', b'L', b'O', low, high, _, _, table @ ..] => {
                let mut last =
                    Reader(table).at((8 * usize::from(u16::from_le_bytes([*low, *high]))).saturating_sub(4));
                last.len_le(4).is_ok_and(|end| end <= last.0.len())
            }
            _ => Reader(bytes).at(1).counted(3).is_ok(),
        }
    }

    /// The version in the packets' headers, such as 1.
    pub fn version(&self) -> u32 {
        self.version
    }

    /// The name that the client asked for, as the bytes that it sent.
    pub fn sni(&self) -> Option<&[u8]> {
        self.tagged(b"SNI\0").or_else(|| self.tls()?.server_name())
    }

    /// The application protocols that the client offered, such as `h3`.
    pub fn client_alpns(&self) -> impl Iterator<Item = &[u8]> {
        self.tls().into_iter().flat_map(|hello| hello.protocols())
    }

    /// The client's JA3 hash, if all of a TLS hello was seen.
    pub fn ja3(&self) -> Option<String> {
        Some(Ja3::new(&self.tls()?, true)?.hash().to_string())
    }

    /// The client's JA4 fingerprint.
    pub fn ja4(&self) -> Option<String> {
        Some(ja4(&self.tls()?, 'q')?.to_string())
    }

    pub(super) fn version_name(&self) -> String {
        if is_google(self.version) {
            self.version.to_be_bytes().escape_ascii().to_string()
        } else {
            format!("{:x}", self.version)
        }
    }
}

/// Such as `example.org QUIC 1`, with `-` for no name. It is safe for a terminal.
impl fmt::Display for QuicHello {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} QUIC {}", self.sni().unwrap_or(b"-").escape_ascii(), self.version_name())
    }
}

impl fmt::Debug for QuicHello {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "QuicHello({self})")
    }
}
