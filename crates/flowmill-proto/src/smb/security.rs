//! Who logs in, by the security blob of a session's setup. Its wrapping in SPNEGO is passed over.

use asn1_rs::FromDer;
use kerberos_parser::krb5::ApReq;
use memchr::memmem;

use super::message::{Detail, NtlmLogin};
use crate::common::text::from_utf16;
use crate::common::wire::{Reader, Short};

/// The start of NTLM's third message.
const AUTHENTICATE: &[u8] = b"NTLMSSP\0\x03\0\0\0";
/// The end of the OID of Kerberos, and the token id of an AP-REQ (RFC 4121, 4.1).
const AP_REQUEST: &[u8] = b"\xF7\x12\x01\x02\x02\x01\x00";

pub(super) fn session(blob: &[u8]) -> Detail {
    let ntlm = memmem::find(blob, AUTHENTICATE).and_then(|start| ntlm(&blob[start..]).ok());
    let request = memmem::find(blob, AP_REQUEST)
        .and_then(|start| ApReq::from_der(&blob[start + AP_REQUEST.len()..]).ok());
    let kerberos = request.map(|(_, request)| (request.ticket.realm.0, request.ticket.sname.name_string));
    Detail::Session { ntlm, kerberos, software: Default::default() }
}

fn ntlm(message: &[u8]) -> Result<NtlmLogin, Short> {
    const IS_UNICODE: u32 = 1;
    const HAS_VERSION: u32 = 1 << 25;
    let flags = Reader(message).at(60).u32_le()?;
    let text_at = |place: usize| {
        let mut field = Reader(message).at(place);
        let (len, offset) = (field.len_le(2)?, field.at(2).len_le(4)?);
        let text = Reader(message).at(offset).take(len)?;
        Ok(if flags & IS_UNICODE != 0 { from_utf16(text) } else { text.into() })
    };
    let version = Reader(message).at(64).array().ok().filter(|_| flags & HAS_VERSION != 0);
    let version = version.map(|[major, minor, low, high, _, _, _, revision]| {
        format!("{major}.{minor} build {} rev {revision}", u16::from_le_bytes([low, high]))
    });
    Ok(NtlmLogin { domain: text_at(28)?, user: text_at(36)?, host: text_at(44)?, version })
}
