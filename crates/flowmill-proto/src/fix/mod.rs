//! The Financial Information eXchange protocol in its tag=value form: FIX 4.x and FIXT.

mod fields;
mod frame;
mod message;
mod probe;

use flowmill_core::{Field, Parse, Parser, Probe, Sample, Signature, Yields};
use memchr::memmem;

use frame::{BEGIN, Frame};
pub use message::{FixField, FixMessage};

/// The FIX parser.
#[derive(Debug, Default)]
pub struct Fix {
    message: FixMessage,
}

/// What the FIX parser keeps for a flow.
#[derive(Debug, Default)]
pub struct FixState {
    /// For each direction, whether bytes are being skipped in search of a message.
    is_lost: [bool; 2],
}

impl Fix {
    /// Emits the whole messages in `bytes`, and asks for the rest of the last.
    /// With `is_final` no more will come, so the search goes on inside a message that is cut off.
    #[inline]
    fn read(&mut self, is_lost: &mut bool, mut bytes: &[u8], is_final: bool, cx: &mut Parse<'_, Self>) {
        while !bytes.is_empty() {
            match frame::measure(bytes) {
                Frame::Whole(len) => {
                    self.message.load(&bytes[..len]);
                    if !self.message.checksum_ok() {
                        cx.count("fix.bad_checksum");
                    }
                    cx.emit(&self.message);
                    bytes = &bytes[len..];
                    *is_lost = false;
                }
                Frame::Needs(len) if !is_final => return cx.need_more(bytes, len),
                Frame::Needs(_) => bytes = next_start(bytes),
                refusal @ (Frame::Garbled | Frame::TooLong) => {
                    if !std::mem::replace(is_lost, true) {
                        match refusal {
                            Frame::TooLong => cx.count_limit("fix.too_long"),
                            _ => cx.count("fix.garbled"),
                        }
                    }
                    bytes = next_start(bytes);
                }
            }
        }
    }
}

/// Skips at least a byte, to where a message may begin.
fn next_start(bytes: &[u8]) -> &[u8] {
    let rest = &bytes[1..];
    let cut_short =
        || (rest.len().saturating_sub(BEGIN.len())..rest.len()).find(|&at| BEGIN.starts_with(&rest[at..]));
    &rest[memmem::find(rest, BEGIN).or_else(cut_short).unwrap_or(rest.len())..]
}

#[doc(hidden)]
impl Parser for Fix {
    const PROTOCOL: &'static str = "fix";
    const FIELDS: &'static [Field] = fields::DECLARED;
    const ANOMALIES: &'static [(&'static str, &'static [&'static str])] =
        &[("fix.bad_checksum", &[]), ("fix.garbled", &[]), ("fix.too_long", &[])];
    const YIELDS: Yields = Yields::Messages;
    type Message = FixMessage;
    type State = FixState;

    fn signatures(&self) -> Vec<Signature> {
        probe::signatures()
    }

    fn probe(&self, sample: &Sample<'_>) -> Probe {
        probe::probe(sample)
    }

    #[inline]
    fn parse(&mut self, state: &mut FixState, bytes: &[u8], cx: &mut Parse<'_, Self>) {
        self.read(&mut state.is_lost[cx.direction()], bytes, false, cx);
    }

    fn unfinished(&mut self, _: &mut FixState, bytes: &[u8], is_gap: bool, cx: &mut Parse<'_, Self>) {
        // Before a gap, the bytes are the start of a message that it has ruined, and any message nested in them is only
        // its data. At the end, the rest of a message that is cut off is not counted as garbled.
        if !is_gap {
            self.read(&mut true, bytes, true, cx);
        }
    }

    fn gap(&mut self, state: &mut FixState, _: Option<u64>, cx: &mut Parse<'_, Self>) {
        state.is_lost[cx.direction()] = true;
    }

    #[inline]
    fn is_idle(&self, state: &FixState) -> bool {
        state.is_lost == [false; 2]
    }
}
