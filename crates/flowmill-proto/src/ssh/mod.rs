//! The identification strings that open an SSH connection (RFC 4253, 4.2).

mod fields;
mod message;
mod probe;

use flowmill_core::{Field, Parse, Parser, Probe, Sample, Signature, Yields};

pub use message::{SshBanner, SshBanners};

const START: &[u8] = b"SSH-";
/// The standard allows 255 bytes.
const MAX_BANNER: usize = 1024;
/// The most bytes of other lines before it.
const MAX_PREAMBLE: usize = 64 << 10;

/// The SSH parser.
pub struct Ssh;

/// What the SSH parser keeps for a flow.
#[derive(Default)]
pub struct SshState {
    banners: SshBanners,
    read: [usize; 2],
    is_done: [bool; 2],
}

#[doc(hidden)]
impl Parser for Ssh {
    const PROTOCOL: &'static str = "ssh";
    const FIELDS: &'static [Field] = fields::DECLARED;
    const YIELDS: Yields = Yields::Heads;
    type Message = SshBanners;
    type State = SshState;

    fn signatures(&self) -> Vec<Signature> {
        probe::signatures()
    }

    fn probe(&self, sample: &Sample<'_>) -> Probe {
        probe::probe(sample)
    }

    fn parse(&mut self, state: &mut SshState, bytes: &[u8], cx: &mut Parse<'_, Self>) {
        let direction = cx.direction();
        let (line, is_done) = (&mut state.banners.lines[direction], &mut state.is_done[direction]);
        let mut pieces = bytes.split_inclusive(|&byte| byte == b'\n');
        let was_done = *is_done;
        while !*is_done && let Some(piece) = pieces.next() {
            line.extend_from_slice(&piece[..piece.len().min(MAX_BANNER - line.len())]);
            state.read[direction] += piece.len();
            if piece.ends_with(b"\n") {
                line.truncate(if line.starts_with(START) { line.trim_ascii_end().len() } else { 0 });
                *is_done = !line.is_empty();
            }
            *is_done |= state.read[direction] > MAX_PREAMBLE;
        }
        if *is_done && !was_done {
            if state.read[direction] > MAX_PREAMBLE || line.len() == MAX_BANNER {
                cx.count_limit("ssh.banner_too_long");
            }
            cx.emit_head(&state.banners);
        }
        if state.is_done == [true; 2] {
            cx.stop();
        }
    }

    fn gap(&mut self, state: &mut SshState, len: Option<u64>, cx: &mut Parse<'_, Self>) {
        // The gap may lie in the lines before the banner. A banner that it cuts would be a wrong one.
        if len.is_some() && !state.is_done[cx.direction()] {
            state.banners.lines[cx.direction()].clear();
        }
    }

    fn memory(&self, state: &SshState) -> usize {
        state.banners.lines.iter().map(Vec::capacity).sum()
    }

    fn finish(&mut self, state: &mut SshState, cx: &mut Parse<'_, Self>) {
        if state.banners.client().or(state.banners.server()).is_some() {
            cx.emit(&state.banners);
        }
    }
}
