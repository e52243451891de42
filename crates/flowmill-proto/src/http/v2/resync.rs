//! Going on after a gap: finding the next frame, and decoding headers with a table that is partly unknown.

use loona_hpack::Decoder;

use super::streams::Streams;
use super::{DATA, END_HEADERS, END_STREAM, Frame, HEADERS, PADDED, PRIORITY};

/// How many entries a table may have had before a gap. One of the usual 4 KiB has up to 128.
const UNKNOWN_ENTRIES: usize = 512;
/// What they take of a table (RFC 7541, 4.1).
pub(super) const UNKNOWN_BYTES: usize = 32 * UNKNOWN_ENTRIES;
/// The longest frame, unless the ends agree on more (RFC 9113, 4.2).
const USUAL_FRAME: usize = 1 << 14;

/// Whether nine bytes that were searched for are likely to be the header of a HEADERS or DATA frame.
pub(super) fn is_likely(frame: Frame, streams: &Streams) -> bool {
    match frame.kind {
        _ if !(1..=USUAL_FRAME).contains(&frame.len) => false,
        HEADERS => {
            frame.flags & !(END_STREAM | PADDED | PRIORITY) == END_HEADERS
                && streams.may_be_in_use(frame.stream)
        }
        DATA => frame.flags & !(END_STREAM | PADDED) == 0 && streams.is_open(frame.stream),
        _ => false,
    }
}

/// Fills a new decoder's table with nameless entries, which stand for those that it has not seen.
///
/// Entries are counted from the newest (RFC 7541, 2.3.3), so those that come after the gap get their right
/// indexes, and a header that refers to an earlier one decodes to no name.
pub(super) fn fill_with_unknown(decoder: &mut Decoder<'_>, table_size: usize) {
    /// A literal header with indexing, whose name and value are empty.
    const NAMELESS: [u8; 3] = [0x40, 0, 0];
    decoder.set_max_table_size(table_size);
    // The block is valid, so it cannot fail.
    let _ = decoder.decode_with_cb([NAMELESS; UNKNOWN_ENTRIES].as_flattened(), |_, _| {});
}
