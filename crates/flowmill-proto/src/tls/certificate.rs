//! What the log says of a certificate.

use std::cell::RefCell;
use std::io::Write;
use std::net::IpAddr;
use std::rc::Rc;

use flowmill_core::Fields;
use sha1::{Digest, Sha1};
use x509_parser::asn1_rs::Tag;
use x509_parser::certificate::X509CertificateParser;
use x509_parser::extensions::{GeneralName, SubjectAlternativeName};
use x509_parser::nom::Parser;
use x509_parser::objects::{oid_registry, oid2abbrev};
use x509_parser::oid_registry::OID_X509_EXT_SUBJECT_ALT_NAME;
use x509_parser::prelude::{ASN1Time, FromDer, X509Certificate, X509Name};

use crate::common::text::hex_with_colons;

/// A longer certificate is read anew each time, so that those which a thread keeps take little memory.
const LONGEST_KNOWN: usize = 4096;

/// Only the extension that is logged gets decoded.
pub(super) fn parse(der: &[u8]) -> Option<X509Certificate<'_>> {
    X509CertificateParser::new()
        .with_deep_parse_extensions(false)
        .parse(der)
        .ok()
        .map(|(_, certificate)| certificate)
}

/// A distinguished name as text, such as `O=Example, CN=example.org`.
///
/// Strings keep their bytes, so one attribute that is not UTF-8 does not hide the others from rules.
pub(super) fn name(name: &X509Name<'_>) -> Vec<u8> {
    let mut text: Vec<u8> = Vec::with_capacity(name.as_raw().len());
    for part in name.iter() {
        for (index, attribute) in part.iter().enumerate() {
            if !text.is_empty() {
                text.extend_from_slice(if index == 0 { b", " } else { b" + " });
            }
            match oid2abbrev(attribute.attr_type(), oid_registry()) {
                Ok(abbreviation) => text.extend_from_slice(abbreviation.as_bytes()),
                Err(_) => _ = write!(text, "OID({})", attribute.attr_type()),
            }
            text.push(b'=');
            let value = attribute.as_slice();
            match attribute.attr_value().tag() {
                Tag::Utf8String
                | Tag::PrintableString
                | Tag::Ia5String
                | Tag::T61String
                | Tag::NumericString
                | Tag::VisibleString
                | Tag::GeneralString
                | Tag::GraphicString
                | Tag::VideotexString
                | Tag::ObjectDescriptor => text.extend_from_slice(value),
                Tag::BmpString => {
                    let units: Vec<u16> =
                        value.as_chunks().0.iter().copied().map(u16::from_be_bytes).collect();
                    text.extend_from_slice(String::from_utf16_lossy(&units).as_bytes());
                }
                _ => text.extend_from_slice(const_hex::encode_upper(value).as_bytes()),
            }
        }
    }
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

/// A name of the extension `subjectAltName` (RFC 5280, 4.2.1.6) as text, if it is of a kind that has a usual one.
fn alternative_name(name: &GeneralName<'_>) -> Option<String> {
    match *name {
        GeneralName::DNSName(text) | GeneralName::URI(text) | GeneralName::RFC822Name(text) => {
            Some(text.into())
        }
        GeneralName::IPAddress(bytes) => {
            let address = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
            Some(address.or(<[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()?.to_string())
        }
        _ => None,
    }
}

/// The fields of a certificate. One that cannot be parsed has only its fingerprint.
struct Summary {
    texts: Vec<(&'static str, Vec<u8>)>,
    alternative_names: Vec<String>,
    fingerprint: Vec<u8>,
}

impl Summary {
    fn of(der: &[u8]) -> Self {
        let fingerprint = hex_with_colons(&Sha1::digest(der)).into_bytes();
        let Some(certificate) = parse(der) else {
            return Self { texts: Vec::new(), alternative_names: Vec::new(), fingerprint };
        };
        let texts = vec![
            ("subject", name(certificate.subject())),
            ("issuerdn", name(certificate.issuer())),
            ("serial", hex_with_colons(certificate.raw_serial()).to_ascii_uppercase().into()),
            ("notbefore", date(certificate.validity().not_before).into()),
            ("notafter", date(certificate.validity().not_after).into()),
        ];
        let extension =
            certificate.extensions().iter().find(|extension| extension.oid == OID_X509_EXT_SUBJECT_ALT_NAME);
        let names = extension.and_then(|extension| SubjectAlternativeName::from_der(extension.value).ok());
        let alternative_names =
            names.iter().flat_map(|(_, names)| &names.general_names).filter_map(alternative_name).collect();
        Self { texts, alternative_names, fingerprint }
    }

    fn write(&self, out: &mut dyn Fields) {
        self.texts.iter().for_each(|(name, text)| out.bytes(name, text));
        if !self.alternative_names.is_empty() {
            out.open_list("subjectaltname");
            self.alternative_names.iter().for_each(|name| out.bytes("name", name.as_bytes()));
            out.close();
        }
        out.bytes("fingerprint", &self.fingerprint);
    }
}

/// A certificate, and what it has been found to say.
type Known = (Box<[u8]>, Rc<Summary>);

thread_local! {
    /// A server shows the same certificate to every client, and rules and the log each ask for its fields. So a thread keeps
    /// its latest ones. The place of each is its last byte, which is a random one of its signature.
    static KNOWN: RefCell<[Option<Known>; 256]> = const { RefCell::new([const { None }; _]) };
}

pub(super) fn fields(der: &[u8], out: &mut dyn Fields) {
    let Some(&last) = der.last().filter(|_| der.len() <= LONGEST_KNOWN) else {
        return Summary::of(der).write(out);
    };
    let summary = KNOWN.with_borrow_mut(|known| match &mut known[usize::from(last)] {
        Some((same, summary)) if **same == *der => summary.clone(),
        place => place.insert((der.into(), Summary::of(der).into())).1.clone(),
    });
    summary.write(out);
}

#[cfg(test)]
mod tests {
    use super::*;

    const COUNTRY: &[u8] = &[0x55, 4, 6];
    const ORGANIZATION: &[u8] = &[0x55, 4, 10];
    const COMMON_NAME: &[u8] = &[0x55, 4, 3];

    fn element(tag: u8, content: &[u8]) -> Vec<u8> {
        [&[tag, content.len() as u8], content].concat()
    }

    fn attribute(kind: &[u8], tag: u8, value: &[u8]) -> Vec<u8> {
        element(0x30, &[element(6, kind), element(tag, value)].concat())
    }

    fn name_of(parts: &[Vec<u8>]) -> Vec<u8> {
        let sets: Vec<u8> = parts.iter().flat_map(|part| element(0x31, part)).collect();
        name(&X509Name::from_der(&element(0x30, &sets)).unwrap().1)
    }

    #[test]
    fn a_name_shows_every_kind_of_attribute() {
        let parts = [
            attribute(COUNTRY, 19, b"DE"),
            [attribute(ORGANIZATION, 30, b"\0K\0\xf6"), attribute(COMMON_NAME, 12, b"example.org")].concat(),
            attribute(&[0x2a, 3, 4], 4, &[0xab, 1]),
        ];
        assert_eq!(name_of(&parts), "C=DE, O=Kö + CN=example.org, OID(1.2.3.4)=AB01".as_bytes());
    }

    #[test]
    fn alternative_names_include_addresses() {
        let loopback = std::net::Ipv6Addr::LOCALHOST.octets();
        let names = [
            GeneralName::DNSName("example.org"),
            GeneralName::IPAddress(&[192, 0, 2, 1]),
            GeneralName::IPAddress(&loopback),
            GeneralName::IPAddress(&[1, 2, 3]),
            GeneralName::URI("spiffe://example.org/web"),
        ];
        let texts: Vec<String> = names.iter().filter_map(alternative_name).collect();
        assert_eq!(texts, ["example.org", "192.0.2.1", "::1", "spiffe://example.org/web"]);
    }

    #[test]
    fn certificates_that_share_a_place_keep_their_own_fields() {
        struct Texts(Vec<u8>);
        impl Fields for Texts {
            fn value(&mut self, _: &'static str, value: flowmill_core::Value<'_>) {
                if let flowmill_core::Value::Bytes(text) = value {
                    self.0.extend(text);
                }
            }
            fn open_group(&mut self, _: &'static str) {}
            fn open_list(&mut self, _: &'static str) {}
            fn close(&mut self) {}
        }
        for (der, start) in
            [(b"abc", "a9:99:3e"), (b"xyc", "19:28:7c"), (b"abc", "a9:99:3e"), (b"abc", "a9:99:3e")]
        {
            let mut texts = Texts(Vec::new());
            fields(der, &mut texts);
            assert!(texts.0.starts_with(start.as_bytes()));
        }
    }

    #[test]
    fn an_attribute_in_latin_1_does_not_hide_the_others() {
        let parts = [attribute(ORGANIZATION, 20, b"K\xf6ln"), attribute(COMMON_NAME, 12, b"example.org")];
        assert_eq!(name_of(&parts), b"O=K\xf6ln, CN=example.org");
    }
}
