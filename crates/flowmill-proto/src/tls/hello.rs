//! The ClientHello and ServerHello messages (RFC 8446, 4.1.2 and 4.1.3).

use crate::common::wire::{Reader, Short};

/// The numbers of extensions.
pub(crate) mod extension {
    pub const SERVER_NAME: u16 = 0;
    pub const GROUPS: u16 = 10;
    pub const POINT_FORMATS: u16 = 11;
    pub const SIGNATURE_ALGORITHMS: u16 = 13;
    pub const ALPN: u16 = 16;
    pub const PRE_SHARED_KEY: u16 = 41;
    pub const VERSIONS: u16 = 43;
}

/// RFC 8701: values that are sent only to keep receivers tolerant.
pub(super) fn is_grease(value: u16) -> bool {
    value & 0x0F0F == 0x0A0A && value >> 8 == value & 0xFF
}

/// The 16-bit values in `bytes`, other than GREASE.
pub(super) fn values(bytes: &[u8]) -> impl Iterator<Item = u16> + Clone {
    bytes.as_chunks().0.iter().map(|&pair| u16::from_be_bytes(pair)).filter(|&value| !is_grease(value))
}

/// A view of a hello's body, which may be cut short among its extensions.
#[derive(Clone, Copy)]
pub(crate) struct Hello<'a> {
    pub version: u16,
    /// The client's list, or the server's one.
    pub ciphers: &'a [u8],
    extensions: &'a [u8],
    pub is_whole: bool,
}

impl<'a> Hello<'a> {
    pub(crate) fn new(body: &'a [u8], is_client: bool) -> Option<Self> {
        let read = || {
            let mut reader = Reader(body);
            let version = reader.u16()?;
            reader.take(32)?;
            // The drafts of TLS 1.3 before the 22nd had no session id and no compression in the answer.
            let is_early_draft = matches!(version, 0x0304 | 0x7F00..0x7F16) && !is_client;
            if !is_early_draft {
                reader.counted(1)?;
            }
            let ciphers = if is_client { reader.counted(2) } else { reader.take(2) }?;
            if is_client { reader.counted(1) } else { reader.take((!is_early_draft).into()) }?;
            let len = reader.len(2).unwrap_or(0);
            Ok::<_, Short>(Self {
                version,
                ciphers,
                extensions: &reader.0[..len.min(reader.0.len())],
                is_whole: len <= reader.0.len(),
            })
        };
        read().ok()
    }

    /// A view of the body of EncryptedExtensions (RFC 8446, 4.3.1), which is the second half of a server's hello.
    pub(super) fn of_extensions(body: &'a [u8]) -> Option<Self> {
        Some(Self { version: 0, ciphers: &[], extensions: Reader(body).counted(2).ok()?, is_whole: true })
    }

    pub(crate) fn extensions(&self) -> impl Iterator<Item = (u16, &'a [u8])> + Clone + use<'a> {
        let mut reader = Reader(self.extensions);
        std::iter::from_fn(move || Some((reader.u16().ok()?, reader.counted(2).ok()?)))
    }

    pub(super) fn extension(&self, wanted: u16) -> Option<Reader<'a>> {
        self.extensions().find(|extension| extension.0 == wanted).map(|extension| Reader(extension.1))
    }

    /// The list in an extension, behind a length of `width` bytes.
    pub(super) fn list(&self, wanted: u16, width: usize) -> &'a [u8] {
        self.extension(wanted).and_then(|mut data| data.counted(width).ok()).unwrap_or_default()
    }

    /// RFC 6066, 3.
    pub(crate) fn server_name(&self) -> Option<&'a [u8]> {
        let mut names = Reader(self.list(extension::SERVER_NAME, 2));
        (names.u8().ok()? == 0).then(|| names.counted(2).ok())?.filter(|name| !name.is_empty())
    }

    /// RFC 7301, 3.1.
    pub(crate) fn protocols(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let mut names = Reader(self.list(extension::ALPN, 2));
        std::iter::from_fn(move || names.counted(1).ok())
    }

    /// The version that a server has chosen.
    pub(super) fn chosen_version(&self) -> u16 {
        self.extension(extension::VERSIONS).and_then(|mut data| data.u16().ok()).unwrap_or(self.version)
    }
}
