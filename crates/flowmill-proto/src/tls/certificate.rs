//! What the log says of a certificate.

use flowmill_core::Fields;
use sha1::{Digest, Sha1};
use x509_parser::certificate::X509CertificateParser;
use x509_parser::extensions::{GeneralName, SubjectAlternativeName};
use x509_parser::nom::Parser;
use x509_parser::oid_registry::OID_X509_EXT_SUBJECT_ALT_NAME;
use x509_parser::prelude::{ASN1Time, FromDer, X509Certificate};

/// Only the extension that is logged gets decoded.
pub(super) fn parse(der: &[u8]) -> Option<X509Certificate<'_>> {
    X509CertificateParser::new()
        .with_deep_parse_extensions(false)
        .parse(der)
        .ok()
        .map(|(_, certificate)| certificate)
}

fn with_colons(bytes: &[u8], digits: &[u8; 16]) -> Vec<u8> {
    let mut text: Vec<u8> = bytes
        .iter()
        .flat_map(|&byte| [digits[usize::from(byte >> 4)], digits[usize::from(byte & 15)], b':'])
        .collect();
    text.pop();
    text
}

fn date(time: ASN1Time) -> String {
    let time = time.to_datetime();
    let ((hour, minute, second), month) = (time.to_hms(), u8::from(time.month()));
    format!("{:04}-{month:02}-{:02}T{hour:02}:{minute:02}:{second:02}", time.year(), time.day())
}

/// Such as 20151022235959.
pub(super) fn date_as_number(time: ASN1Time) -> u64 {
    date(time)
        .bytes()
        .filter(u8::is_ascii_digit)
        .fold(0, |number, digit| number * 10 + u64::from(digit - b'0'))
}

pub(super) fn fields(der: &[u8], out: &mut dyn Fields) {
    if let Some(certificate) = parse(der) {
        out.bytes("subject", certificate.subject().to_string().as_bytes());
        out.bytes("issuerdn", certificate.issuer().to_string().as_bytes());
        out.bytes("serial", &with_colons(certificate.raw_serial(), b"0123456789ABCDEF"));
        out.bytes("notbefore", date(certificate.validity().not_before).as_bytes());
        out.bytes("notafter", date(certificate.validity().not_after).as_bytes());
        let extension =
            certificate.extensions().iter().find(|extension| extension.oid == OID_X509_EXT_SUBJECT_ALT_NAME);
        if let Some((_, names)) =
            extension.and_then(|extension| SubjectAlternativeName::from_der(extension.value).ok())
        {
            out.open_list("subjectaltname");
            for name in names.general_names {
                if let GeneralName::DNSName(name) = name {
                    out.bytes("name", name.as_bytes());
                }
            }
            out.close();
        }
    }
    out.bytes("fingerprint", &with_colons(&Sha1::digest(der), b"0123456789abcdef"));
}
