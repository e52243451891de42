//! The lines of a session's description (RFC 8866, 5).

use flowmill_core::Fields;
use memchr::memmem;

use crate::detect::starts_with_any;

/// A whole description, or a section of one.
#[derive(Clone, Copy)]
pub(super) struct Sdp<'a>(pub &'a [u8]);

impl<'a> Sdp<'a> {
    /// The values of the lines of one type.
    pub(super) fn all(self, kind: u8) -> impl Iterator<Item = &'a [u8]> {
        self.0
            .split(|&byte| byte == b'\n')
            .filter_map(move |line| Some(line.strip_prefix(&[kind, b'='])?.trim_ascii_end()))
    }

    pub(super) fn get(self, kind: u8) -> Option<&'a [u8]> {
        self.all(kind).next()
    }

    /// What comes before the first line of this type, and then each such line with those up to the next.
    pub(super) fn sections(self, kind: u8) -> impl Iterator<Item = Self> {
        let mut rest = self.0;
        std::iter::from_fn(move || {
            let len = memmem::find(rest, &[b'\n', kind, b'=']).map_or(rest.len(), |end| end + 1);
            rest.split_off(..len).filter(|section| !section.is_empty()).map(Self)
        })
    }

    /// Attributes may hold the keys of the media (RFC 4568 and 8839).
    pub(super) fn write_attributes(self, out: &mut dyn Fields) {
        if self.get(b'a').is_some() {
            out.open_list("attributes");
            for text in self.all(b'a') {
                out.bytes_or_password(
                    "attribute",
                    text,
                    starts_with_any(text, &["crypto:", "ice-pwd:", "key-mgmt:"]),
                );
            }
            out.close();
        }
    }

    pub(super) fn write_key(self, out: &mut dyn Fields) {
        if let Some(key) = self.get(b'k') {
            out.bytes_or_password("encryption_key", key, starts_with_any(key, &["clear:", "base64:"]));
        }
    }
}
