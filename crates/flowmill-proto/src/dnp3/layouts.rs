//! How the points of each group and variation are laid out (IEEE 1815, annex A).

/// How one value of a point is written. All are little-endian, and bits count from the lowest.
#[derive(Clone, Copy, Debug)]
pub(super) enum Form {
    Bits(u8),
    Signed(u8),
    Float,
    Double,
    /// The rest of a point whose size is given.
    Rest,
}
use Form::{Bits, Double, Float, Rest, Signed};

impl Form {
    pub(super) fn bits(self) -> usize {
        match self {
            Bits(bits) | Signed(bits) => bits.into(),
            Float => 32,
            Double => 64,
            Rest => 0,
        }
    }
}

/// Values that follow each other, with their names in events.
type Part = &'static [(&'static str, Form)];
pub(super) type Layout = [Part; 4];

const NONE: Part = &[];
const QUALITY: Part = &[
    ("online", Bits(1)),
    ("restart", Bits(1)),
    ("comm_lost", Bits(1)),
    ("remote_forced", Bits(1)),
    ("local_forced", Bits(1)),
];
const BINARY: Part = &[("chatter_filter", Bits(1)), ("reserved", Bits(1)), ("state", Bits(1))];
const DOUBLE_BIT: Part = &[("chatter_filter", Bits(1)), ("state", Bits(2))];
const OUTPUT: Part = &[("reserved0", Bits(1)), ("reserved1", Bits(1)), ("state", Bits(1))];
const COUNTER: Part = &[("rollover", Bits(1)), ("discontinuity", Bits(1)), ("reserved0", Bits(1))];
const ANALOG: Part = &[("over_range", Bits(1)), ("reference_err", Bits(1)), ("reserved0", Bits(1))];
const STATUS: Part = &[("status_code", Bits(7)), ("reserved0", Bits(1))];
const TIME: Part = &[("timestamp", Bits(48))];
const RELATIVE_TIME: Part = &[("relative_time_ms", Bits(16))];
const COUNTS: [Part; 2] = [&[("count", Bits(32))], &[("count", Bits(16))]];
const VALUES: [Part; 4] =
    [&[("value", Signed(32))], &[("value", Signed(16))], &[("value", Float)], &[("value", Double)]];
const RELAY_CONTROL: Part = &[
    ("op_type", Bits(4)),
    ("qu", Bits(1)),
    ("cr", Bits(1)),
    ("tcc", Bits(2)),
    ("count", Bits(8)),
    ("ontime", Bits(32)),
    ("offtime", Bits(32)),
    ("status_code", Bits(7)),
    ("reserved", Bits(1)),
];
const FILE_COMMAND: Part = &[
    ("filename_offset", Bits(16)),
    ("filename_size", Bits(16)),
    ("created", Bits(48)),
    ("permissions", Bits(16)),
    ("authentication_key", Bits(32)),
    ("file_size", Bits(32)),
    ("operational_mode", Bits(16)),
    ("maximum_block_size", Bits(16)),
    ("request_id", Bits(16)),
    ("filename", Rest),
];
const FILE_STATUS: Part = &[
    ("file_handle", Bits(32)),
    ("file_size", Bits(32)),
    ("maximum_block_size", Bits(16)),
    ("request_id", Bits(16)),
    ("status_code", Bits(8)),
    ("optional_text", Rest),
];
const FILE_BLOCK: Part = &[("file_handle", Bits(32)), ("block_number", Bits(32))];
const FILE_DESCRIPTOR: Part = &[
    ("filename_offset", Bits(16)),
    ("filename_size", Bits(16)),
    ("file_type", Bits(16)),
    ("file_size", Bits(32)),
    ("created", Bits(48)),
    ("permissions", Bits(16)),
    ("request_id", Bits(16)),
    ("filename", Rest),
];

/// Whether a group's variation is the number of octets in each point, as for strings.
pub(super) fn is_sized_by_variation(group: u8) -> bool {
    (110..=113).contains(&group)
}

pub(super) fn layout(group: u8, variation: u8) -> Option<Layout> {
    let only = |part: Part| [part, NONE, NONE, NONE];
    let nth = usize::from(variation.checked_sub(1)?);
    let count = COUNTS[nth % 2];
    // Events of analog values have the two integers, those with a time, the two floats, and those with a time.
    let event_value = VALUES[(nth / 4 * 2 + nth % 2) % 4];
    let event_time = if nth % 4 >= 2 { TIME } else { NONE };
    Some(match (group, variation) {
        (1 | 10 | 80, 1) | (12, 3) => only(&[("state", Bits(1))]),
        (3, 1) => only(&[("state", Bits(2))]),
        (1, 2) => [QUALITY, BINARY, NONE, NONE],
        (2, 1..=3) => [QUALITY, BINARY, [NONE, TIME, RELATIVE_TIME][nth], NONE],
        (3, 2) => [QUALITY, DOUBLE_BIT, NONE, NONE],
        (4, 1..=3) => [QUALITY, DOUBLE_BIT, [NONE, TIME, RELATIVE_TIME][nth], NONE],
        (10, 2) | (11, 1) => [QUALITY, OUTPUT, NONE, NONE],
        (11, 2) => [QUALITY, OUTPUT, TIME, NONE],
        (12, 1 | 2) => only(RELAY_CONTROL),
        (13, 1 | 2) => [&[("status_code", Bits(7)), ("state", Bits(1))], [NONE, TIME][nth], NONE, NONE],
        (20..=23, 1..=4) => [QUALITY, COUNTER, count, NONE],
        (20, 5..=8) | (21, 9..=12) => only(count),
        (21..=23, 5..=8) => [QUALITY, COUNTER, count, TIME],
        (30 | 31, 1 | 2) | (40, 1..=4) => [QUALITY, ANALOG, VALUES[nth], NONE],
        (30, 3 | 4) | (31, 5 | 6) => only(VALUES[nth % 2]),
        (30, 5 | 6) | (31, 7 | 8) => [QUALITY, ANALOG, VALUES[2 + nth % 2], NONE],
        (31, 3 | 4) => [QUALITY, ANALOG, VALUES[nth % 2], TIME],
        (32 | 33 | 42, 1..=8) => [QUALITY, ANALOG, event_value, event_time],
        (34, 1..=3) => only([&[("value", Bits(16))], &[("value", Bits(32))], VALUES[2]][nth]),
        (41, 1..=4) => [VALUES[nth], &[("control_status", Bits(8))], NONE, NONE],
        (43, 1..=8) => [STATUS, event_value, event_time, NONE],
        (50, 1 | 3) | (51, 1 | 2) => only(TIME),
        (50, 2) => [TIME, &[("interval", Bits(32))], NONE, NONE],
        (50, 4) => [TIME, &[("interval", Bits(32)), ("interval_units", Bits(8))], NONE, NONE],
        (52, 1) => only(&[("delay_secs", Bits(16))]),
        (52, 2) => only(&[("delay_ms", Bits(16))]),
        (60, 1..=4) => only(NONE),
        (70, 3) => only(FILE_COMMAND),
        (70, 4) => only(FILE_STATUS),
        (70, 5) => [FILE_BLOCK, &[("file_data", Rest)], NONE, NONE],
        (70, 6) => [FILE_BLOCK, &[("status_code", Bits(8)), ("optional_text", Rest)], NONE, NONE],
        (70, 7) => only(FILE_DESCRIPTOR),
        (70, 8) => only(&[("filename", Rest)]),
        (102, 1) => only(&[("value", Bits(8))]),
        (120, 3) => only(&[("sequence", Bits(32)), ("user_number", Bits(16))]),
        (120, 4) => only(&[("user_number", Bits(16))]),
        _ if is_sized_by_variation(group) => only(&[("data", Rest)]),
        _ => return None,
    })
}
