//! What netlink's protocols have in common (RFC 3549, 2.3.2).

/// The length of a message's own header.
pub(super) const HEADER: usize = 16;

/// The types and values of the attributes in `bytes`.
pub(super) fn attributes(mut bytes: &[u8]) -> impl Iterator<Item = (u16, &[u8])> {
    /// The bits of a type that are not flags.
    const TYPE: u16 = 0x3FFF;
    std::iter::from_fn(move || {
        let &[a, b, c, d] = bytes.first_chunk()?;
        let value = bytes.get(4..u16::from_ne_bytes([a, b]).into())?;
        bytes = bytes.get((4 + value.len()).next_multiple_of(4)..).unwrap_or_default();
        Some((u16::from_ne_bytes([c, d]) & TYPE, value))
    })
}

/// The number in the host's byte order that starts at `at`.
pub(super) fn number(bytes: &[u8], at: usize) -> Option<u32> {
    bytes.get(at..)?.first_chunk().copied().map(u32::from_ne_bytes)
}
