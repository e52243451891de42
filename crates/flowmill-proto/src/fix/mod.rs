//! The Financial Information eXchange protocol in its tag=value form: FIX 4.x and FIXT.

mod frame;
mod message;

use flowmill_core::{Field, Parse, Parser, Probe, Sample, Signature};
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
pub struct FixState([Half; 2]);

#[derive(Debug, Default)]
struct Half {
    /// The start of a message that a segment's end has cut, from `start` on.
    carried: Vec<u8>,
    start: usize,
    /// The length that message must reach before it is worth another look.
    needed: usize,
    /// Whether bytes are being skipped in search of a message.
    is_lost: bool,
}

impl Fix {
    /// Emits the whole messages in `bytes`, and returns the unfinished rest.
    /// With `is_final` no more will come, so the search goes on inside a message that is cut off.
    #[inline]
    fn read<'a>(
        &mut self,
        half: &mut Half,
        mut bytes: &'a [u8],
        is_final: bool,
        cx: &mut Parse<'_, Self>,
    ) -> &'a [u8] {
        while !bytes.is_empty() {
            match frame::measure(bytes) {
                Frame::Whole(len) => {
                    self.message.load(&bytes[..len]);
                    if !self.message.checksum_ok() {
                        cx.count("fix.bad_checksum");
                    }
                    cx.emit(&self.message);
                    (bytes, half.is_lost) = (&bytes[len..], false);
                }
                Frame::Needs(len) if !is_final => {
                    half.needed = len;
                    break;
                }
                Frame::Needs(_) => bytes = next_start(bytes),
                refusal @ (Frame::Garbled | Frame::TooLong) => {
                    if !std::mem::replace(&mut half.is_lost, true) {
                        match refusal {
                            Frame::TooLong => cx.count_limit("fix.too_long"),
                            _ => cx.count("fix.garbled"),
                        }
                    }
                    bytes = next_start(bytes);
                }
            }
        }
        bytes
    }

    fn flush(&mut self, half: &mut Half, cx: &mut Parse<'_, Self>) {
        let Half { carried, start, .. } = std::mem::take(half);
        // The rest of a message that is cut off is not counted as garbled.
        self.read(&mut Half { is_lost: true, ..Half::default() }, &carried[start..], true, cx);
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
    const FIELDS: &'static [Field] = &[
        Field::text("version"),
        Field::text("msg_type"),
        Field::text("sender"),
        Field::text("target"),
        Field::number("seq_num"),
        Field::flag("checksum_ok"),
        Field::number("fields.tag"),
        Field::text("fields.value"),
    ];
    type Message = FixMessage;
    type State = FixState;

    fn signatures(&self) -> Vec<Signature> {
        vec![Signature::message(BEGIN)]
    }

    fn probe(&self, sample: &Sample<'_>) -> Probe {
        match frame::header(sample.bytes()) {
            Ok(_) => Probe::Yes,
            Err(Frame::Needs(_)) => Probe::NeedMore,
            Err(_) => Probe::No,
        }
    }

    #[inline]
    fn parse(&mut self, state: &mut FixState, bytes: &[u8], cx: &mut Parse<'_, Self>) {
        let half = &mut state.0[cx.direction()];
        if half.carried.is_empty() {
            let rest = self.read(half, bytes, false, cx);
            return half.carried.extend_from_slice(rest);
        }
        half.carried.extend_from_slice(bytes);
        if half.carried.len() - half.start >= half.needed {
            let mut carried = std::mem::take(&mut half.carried);
            half.start = carried.len() - self.read(half, &carried[half.start..], false, cx).len();
            // Moving the rest down only when it is the smaller part keeps the work linear.
            if half.start * 2 >= carried.len() {
                carried.drain(..std::mem::take(&mut half.start));
                carried.shrink_to(64 << 10);
            }
            half.carried = carried;
        }
    }

    fn gap(&mut self, state: &mut FixState, _: Option<u64>, cx: &mut Parse<'_, Self>) {
        let half = &mut state.0[cx.direction()];
        // What is carried is the start of a message that the gap has ruined, and any message nested
        // in it is only its data.
        *half = Half { is_lost: true, ..Half::default() };
    }

    fn memory(&self, state: &FixState) -> usize {
        state.0.iter().map(|half| half.carried.capacity()).sum()
    }

    fn finish(&mut self, state: &mut FixState, cx: &mut Parse<'_, Self>) {
        state.0.iter_mut().for_each(|half| self.flush(half, cx));
    }

    #[inline]
    fn is_idle(&self, state: &FixState) -> bool {
        state.0.iter().all(|half| half.carried.is_empty() && !half.is_lost)
    }
}
