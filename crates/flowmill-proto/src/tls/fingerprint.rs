//! JA3, JA3S and JA4: hashes of the choices in a hello, which tell programs apart.

use arrayvec::ArrayString;
use flowmill_core::Fields;
use md5::{Digest, Md5};
use sha2::Sha256;

use super::hello::{Hello, extension, is_grease, values};
use crate::common::text::hex16;

/// Room for the text of a usual hello.
const USUAL_TEXT: usize = 512;

/// The text that JA3 or JA3S hashes.
pub(crate) struct Ja3(Vec<u8>);

impl Ja3 {
    pub(crate) fn new(hello: &Hello<'_>, is_client: bool) -> Option<Self> {
        let mut this = hello.is_whole.then(|| Self(Vec::with_capacity(USUAL_TEXT)))?;
        this.list([hello.version].into_iter());
        this.list(values(hello.ciphers));
        this.list(hello.extensions().map(|extension| extension.0).filter(|&number| !is_grease(number)));
        if is_client {
            this.list(values(hello.list(extension::GROUPS, 2)));
            this.list(hello.list(extension::POINT_FORMATS, 1).iter().map(|&format| format.into()));
        }
        this.0.pop();
        Some(this)
    }

    #[inline]
    fn list(&mut self, values: impl Iterator<Item = u16>) {
        let start = self.0.len();
        for value in values {
            self.0.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
            self.0.push(b'-');
        }
        self.0.truncate(start.max(self.0.len().saturating_sub(1)));
        self.0.push(b',');
    }

    pub(crate) fn text(&self) -> &[u8] {
        &self.0
    }

    pub(crate) fn hash(&self) -> ArrayString<32> {
        ArrayString::from(const_hex::Buffer::<16>::new().format(&Md5::digest(&self.0).into()))
            .unwrap_or_default()
    }

    pub(crate) fn fields(&self, name: &'static str, out: &mut dyn Fields) {
        out.open_group(name);
        out.bytes("hash", self.hash().as_bytes());
        out.bytes("string", &self.0);
        out.close();
    }
}

/// The first twelve digits of the SHA-256 of `sorted`, and then of `more` after an underscore.
fn digest(mut sorted: Vec<u16>, more: &[u8], out: &mut ArrayString<36>) {
    sorted.sort_unstable();
    let mut text = Vec::with_capacity(USUAL_TEXT);
    for value in &sorted {
        text.extend_from_slice(&hex16(*value));
        text.push(b',');
    }
    text.pop();
    for (index, value) in values(more).enumerate() {
        text.push(if index == 0 { b'_' } else { b',' });
        text.extend_from_slice(&hex16(value));
    }
    let hash = if text.is_empty() { [0; 32] } else { Sha256::digest(&text).into() };
    out.push('_');
    out.push_str(const_hex::Buffer::<6>::new().format_slice(&hash[..6]));
}

/// The drafts of TLS 1.3 have larger numbers than it, and rank below it. Private numbers are no versions.
pub(super) fn highest_version(hello: &Hello<'_>) -> u16 {
    let offered =
        values(hello.list(extension::VERSIONS, 1)).filter(|version| matches!(version >> 8, 0x03 | 0x7F));
    offered.max_by_key(|&version| (version == 0x0304, version)).unwrap_or(hello.version)
}

/// `transport` is `t` for TCP and `q` for QUIC.
pub(crate) fn ja4(hello: &Hello<'_>, transport: char) -> Option<ArrayString<36>> {
    let mut out = hello.is_whole.then(ArrayString::new)?;
    out.push(transport);
    out.push_str(match highest_version(hello) {
        0x0304 => "13",
        0x0303 => "12",
        0x0302 => "11",
        0x0301 => "10",
        0x0300 => "s3",
        0x0002 => "s2",
        _ => "00",
    });
    let (mut ciphers, mut extensions) = (Vec::with_capacity(hello.ciphers.len() / 2), Vec::with_capacity(32));
    ciphers.extend(values(hello.ciphers));
    extensions.extend(hello.extensions().map(|extension| extension.0).filter(|&number| !is_grease(number)));
    out.push(if extensions.contains(&extension::SERVER_NAME) { 'd' } else { 'i' });
    for count in [ciphers.len(), extensions.len()].map(|count| count.min(99) as u8) {
        [count / 10, count % 10].into_iter().for_each(|digit| out.push((b'0' + digit).into()));
    }
    let protocol = hello
        .protocols()
        .find(|name| !matches!(**name, [high, low] if is_grease(u16::from_be_bytes([high, low]))));
    let ends = match protocol.and_then(|name| Some([*name.first()?, *name.last()?])) {
        None => *b"00",
        Some(ends) if ends.iter().all(u8::is_ascii_alphanumeric) => ends,
        Some(ends) => [0, 3].map(|digit| hex16(u16::from_be_bytes(ends))[digit]),
    };
    ends.into_iter().for_each(|end| out.push(end.into()));
    digest(ciphers, &[], &mut out);
    // These two vary with the site, not with the program.
    extensions.retain(|number| ![extension::SERVER_NAME, extension::ALPN].contains(number));
    digest(extensions, hello.list(extension::SIGNATURE_ALGORITHMS, 2), &mut out);
    Some(out)
}
