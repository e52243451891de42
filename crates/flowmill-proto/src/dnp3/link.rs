//! The frames of DNP3's link layer (IEEE 1815, 9.2.4).

pub(super) const START: [u8; 2] = [0x05, 0x64];
pub(super) const HEADER_LEN: usize = 10;
const CRC_LEN: usize = 2;
const BLOCK_LEN: usize = 16;
/// A header's length counts its own control octet and addresses.
const COUNTED_IN_HEADER: usize = 5;

/// A block without its CRC, if that is right.
pub(super) fn checked(block: &[u8]) -> Option<&[u8]> {
    let (data, sent) = block.split_last_chunk::<CRC_LEN>()?;
    let shift = |crc: u16, _: u8| (crc >> 1) ^ if crc & 1 == 1 { 0xA6BC } else { 0 };
    let crc = data.iter().fold(0, |crc, &byte| (0..8).fold(crc ^ u16::from(byte), shift));
    (u16::from_le_bytes(*sent) == !crc).then_some(data)
}

/// The whole length of a frame whose header gives `len`, unless that is too small for a header.
pub(super) fn frame_len(len: u8) -> Option<usize> {
    let data_len = usize::from(len).checked_sub(COUNTED_IN_HEADER)?;
    Some(HEADER_LEN + data_len + data_len.div_ceil(BLOCK_LEN) * CRC_LEN)
}

/// Gives the data of a whole frame, block by block. A block with a wrong CRC is `None`.
pub(super) fn blocks(frame: &[u8]) -> impl Iterator<Item = Option<&[u8]>> {
    frame[HEADER_LEN..].chunks(BLOCK_LEN + CRC_LEN).map(checked)
}
