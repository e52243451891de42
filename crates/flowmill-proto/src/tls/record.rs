//! The headers of TLS records (RFC 8446, 5.1).

/// The length of a header.
pub(super) const HEADER: usize = 5;

pub(super) const CHANGE_CIPHER: u8 = 20;
pub(super) const ALERT: u8 = 21;
pub(super) const HANDSHAKE: u8 = 22;
pub(super) const APPLICATION_DATA: u8 = 23;
pub(super) const HEARTBEAT: u8 = 24;

/// RFC 5246, 6.2.3.
const MAX_RECORD: usize = (1 << 14) + 2048;

/// The type and length in a record's header, if it is one. Servers take any version 3.x (RFC 5246, E.1).
pub(super) fn read_header([kind, major, _, high, low]: [u8; HEADER]) -> Option<(u8, usize)> {
    let len = usize::from(u16::from_be_bytes([high, low]));
    ((CHANGE_CIPHER..=HEARTBEAT).contains(&kind) && major == 3 && len <= MAX_RECORD).then_some((kind, len))
}

/// Whether a header has the version of SSL 3 or of a TLS. That is evidence where a record is searched for.
pub(super) fn has_usual_version([_, _, minor, ..]: [u8; HEADER]) -> bool {
    minor <= 4
}
