//! What rules see of HTTP/2's frames (RFC 9113, 6).

use flowmill_core::Keyword::{self, Name};
use flowmill_core::{Buffers, Field, Shorthand};

use crate::common::names::{Expansion, Names, number_named};

pub(super) const DATA: u8 = 0;
pub(super) const HEADERS: u8 = 1;
pub(super) const PRIORITY: u8 = 2;
pub(super) const RST_STREAM: u8 = 3;
pub(super) const SETTINGS: u8 = 4;
pub(super) const PUSH_PROMISE: u8 = 5;
pub(super) const GOAWAY: u8 = 7;
pub(super) const WINDOW_UPDATE: u8 = 8;
pub(super) const CONTINUATION: u8 = 9;

/// Suricata writes the names without their underscores.
const TYPES: Names = &[
    ("DATA", 0),
    ("HEADERS", 1),
    ("PRIORITY", 2),
    ("RST_STREAM", 3),
    ("RSTSTREAM", 3),
    ("SETTINGS", 4),
    ("PUSH_PROMISE", 5),
    ("PUSHPROMISE", 5),
    ("PING", 6),
    ("GOAWAY", 7),
    ("WINDOW_UPDATE", 8),
    ("WINDOWUPDATE", 8),
    ("CONTINUATION", 9),
];
const ERRORS: Names = &[
    ("NO_ERROR", 0),
    ("PROTOCOL_ERROR", 1),
    ("INTERNAL_ERROR", 2),
    ("FLOW_CONTROL_ERROR", 3),
    ("SETTINGS_TIMEOUT", 4),
    ("STREAM_CLOSED", 5),
    ("FRAME_SIZE_ERROR", 6),
    ("REFUSED_STREAM", 7),
    ("CANCEL", 8),
    ("COMPRESSION_ERROR", 9),
    ("CONNECT_ERROR", 10),
    ("ENHANCE_YOUR_CALM", 11),
    ("INADEQUATE_SECURITY", 12),
    ("HTTP_1_1_REQUIRED", 13),
];
const SETTING_IDS: Names = &[
    ("SETTINGS_HEADER_TABLE_SIZE", 1),
    ("SETTINGS_ENABLE_PUSH", 2),
    ("SETTINGS_MAX_CONCURRENT_STREAMS", 3),
    ("SETTINGS_INITIAL_WINDOW_SIZE", 4),
    ("SETTINGS_MAX_FRAME_SIZE", 5),
    ("SETTINGS_MAX_HEADER_LIST_SIZE", 6),
    ("SETTINGS_ENABLE_CONNECT_PROTOCOL", 8),
    ("SETTINGS_NO_RFC7540_PRIORITIES", 9),
];

const fn number(path: &'static str, keywords: &'static [Keyword]) -> Field {
    Field::number(path).in_updates().keywords(keywords)
}

const TYPE: Field = number("frame.type", &[Name("http2.frametype")]).names(TYPES).repeated();
const ERROR: Field = number("frame.error", &[Name("http2.errorcode")]).names(ERRORS);
const WEIGHT: Field = number("frame.weight", &[Name("http2.priority")]);
const INCREMENT: Field = number("frame.increment", &[Name("http2.window")]);
const TABLE_SIZE: Field = number("frame.table_size", &[Name("http2.size_update")]).repeated();
/// A setting's id is in the bits above the 32 of its value.
const SETTING: Field = number("frame.setting", &[Name("http2.setting")]).repeated();
pub(super) const HEADER_NAME: Field =
    Field::text("header_name").for_rules().keywords(&[Name("http2.header_name")]).repeated();

pub(super) const DECLARED: [Field; 7] = [TYPE, ERROR, WEIGHT, INCREMENT, TABLE_SIZE, SETTING, HEADER_NAME];
pub(super) const SHORTHANDS: &[Shorthand] = &[("http2.settings", setting)];

/// A setting's name, perhaps with a test of its value, as in `SETTINGS_HEADER_TABLE_SIZE>4096`.
fn setting(text: &str) -> Expansion {
    const MOST: u64 = u32::MAX as u64;
    let (name, test) = text.split_at(text.find(['<', '>', '=']).unwrap_or(text.len()));
    let (sign, digits) = test.split_at(test.len() - test.trim_start_matches(['<', '>', '=']).len());
    let value = |digits: &str| {
        Some(number_named(&[], digits)?)
            .filter(|&value| value <= MOST)
            .ok_or("a setting has 32 bits".to_owned())
    };
    // The values that pass are those from `first` up to `end`.
    let (first, end): (u64, u64) = match (sign, digits.split_once('-')) {
        ("", _) => (0, MOST + 1),
        ("=", Some((low, high))) => (value(low)? + 1, value(high)?),
        ("=", None) => (value(digits)?, value(digits)? + 1),
        ("<", _) => (0, value(digits)?),
        ("<=", _) => (0, value(digits)? + 1),
        (">", _) => (value(digits)? + 1, MOST + 1),
        (">=", _) => (value(digits)?, MOST + 1),
        _ => return Err(format!("`{sign}` is no comparison")),
    };
    let id = u16::try_from(number_named(SETTING_IDS, name)?).ok().filter(|&id| id > 0);
    let base = u64::from(id.ok_or("a setting's id is from 1 to 65535")?) << 32;
    Ok(vec![("http2.setting", format!("{}<>{}", base + first - 1, base + end))])
}

/// What some frames of one direction of a stream have said. Of each value, the latest is kept.
#[derive(Clone, Default)]
pub(super) struct Frames {
    /// A bit for each type that has been seen.
    types: [u64; 4],
    error: Option<u32>,
    pub weight: Option<u8>,
    increment: Option<u32>,
    /// The least and the greatest size to which a block of headers has set the table.
    table_sizes: Option<[u64; 2]>,
    settings: Vec<[u8; 6]>,
}

impl Frames {
    /// Adds a whole frame. The `payload` of those that carry data or headers is not looked at.
    pub(super) fn add(&mut self, kind: u8, payload: &[u8]) {
        let word_at = |at: usize| payload.get(at..)?.first_chunk().map(|&word| u32::from_be_bytes(word));
        self.types[usize::from(kind / 64)] |= 1 << (kind % 64);
        match kind {
            PRIORITY => self.weight = payload.get(4).copied(),
            RST_STREAM => self.error = word_at(0),
            SETTINGS => self.settings = payload.as_chunks().0.into(),
            GOAWAY => self.error = word_at(4),
            WINDOW_UPDATE => self.increment = word_at(0).map(|word| word & 0x7FFF_FFFF),
            _ => {}
        }
    }

    /// Adds the changes of the table's size with which a block of headers may start (RFC 7541, 4.2 and 6.3).
    pub(super) fn add_table_sizes(&mut self, mut block: &[u8]) {
        while let Some(&first @ 0x20..0x40) = block.split_off_first() {
            let mut size = u64::from(first & 0x1F);
            let mut shift: u32 = 0;
            let mut has_more = size == 0x1F;
            while has_more && let Some(&byte) = block.split_off_first() {
                size = size.saturating_add(u64::from(byte & 0x7F).unbounded_shl(shift));
                shift = shift.saturating_add(7);
                has_more = byte & 0x80 != 0;
            }
            let [least, greatest] = self.table_sizes.unwrap_or([size; 2]);
            self.table_sizes = Some([least.min(size), greatest.max(size)]);
        }
    }

    /// Adds the frames that have come later on a stream. Settings are about the connection, so they are left out.
    pub(super) fn merge(&mut self, later: &Self) {
        self.types = std::array::from_fn(|word| self.types[word] | later.types[word]);
        self.error = later.error.or(self.error);
        self.weight = later.weight.or(self.weight);
        self.increment = later.increment.or(self.increment);
        self.table_sizes = later.table_sizes.or(self.table_sizes);
    }

    pub(super) fn buffers(&self, out: &mut Buffers<'_>) {
        for (base, mut types) in (0..).step_by(64).zip(self.types) {
            while types != 0 {
                out.put_number(&TYPE, base + u64::from(types.trailing_zeros()));
                types &= types - 1;
            }
        }
        for (field, value) in
            [(ERROR, self.error), (WEIGHT, self.weight.map(u32::from)), (INCREMENT, self.increment)]
        {
            if let Some(value) = value {
                out.put_number(&field, value.into());
            }
        }
        for &size in self.table_sizes.iter().flatten() {
            out.put_number(&TABLE_SIZE, size);
        }
        for &[a, b, c, d, e, f] in &self.settings {
            out.put_number(&SETTING, u64::from_be_bytes([0, 0, a, b, c, d, e, f]));
        }
    }
}
