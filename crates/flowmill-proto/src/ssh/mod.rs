//! The identification strings that open an SSH connection (RFC 4253, 4.2), and the offers of algorithms after them.

mod fields;
mod kexinit;
mod message;
mod probe;

use flowmill_core::{Field, Parse, Parser, Probe, Sample, Signature, Yields};

use kexinit::Start;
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
    /// For each direction, whether its banner is over, and whether all is that can be learnt from it.
    has_banner: [bool; 2],
    is_done: [bool; 2],
}

impl SshState {
    /// Returns the bytes after the banner.
    fn read_banner<'a>(&mut self, mut bytes: &'a [u8], cx: &mut Parse<'_, Ssh>) -> &'a [u8] {
        let direction = cx.direction();
        let line = &mut self.banners.lines[direction];
        let mut is_over = false;
        while !is_over && let Some(piece) = bytes.split_inclusive(|&byte| byte == b'\n').next() {
            bytes = &bytes[piece.len()..];
            line.extend_from_slice(&piece[..piece.len().min(MAX_BANNER - line.len())]);
            self.read[direction] += piece.len();
            if piece.ends_with(b"\n") {
                line.truncate(if line.starts_with(START) { line.trim_ascii_end().len() } else { 0 });
                is_over = !line.is_empty();
            }
            is_over |= self.read[direction] > MAX_PREAMBLE;
        }
        if is_over {
            self.has_banner[direction] = true;
            // A client of SSH 1 sends no offer, and nor does its server.
            self.is_done[direction] = !line.starts_with(b"SSH-2.") && !line.starts_with(b"SSH-1.99");
            if self.read[direction] > MAX_PREAMBLE || line.len() == MAX_BANNER {
                cx.count_limit("ssh.banner_too_long");
            }
            cx.emit_head(&self.banners);
        }
        bytes
    }

    fn read_offer(&mut self, mut bytes: &[u8], cx: &mut Parse<'_, Ssh>) {
        let direction = cx.direction();
        loop {
            match kexinit::read(bytes, direction) {
                Start::Short(len) => return cx.need_more(bytes, len),
                Start::Skipped(rest) => {
                    bytes = rest;
                    continue;
                }
                Start::Offer(text) => {
                    self.banners.offers[direction] = text;
                    cx.emit_head(&self.banners);
                }
                Start::TooLong => cx.count_limit("ssh.kexinit_too_long"),
                Start::Other => {}
            }
            self.is_done[direction] = true;
            return;
        }
    }
}

#[doc(hidden)]
impl Parser for Ssh {
    const PROTOCOL: &'static str = "ssh";
    const FIELDS: &'static [Field] = fields::DECLARED;
    const ANOMALIES: &'static [(&'static str, &'static [&'static str])] =
        &[("ssh.banner_too_long", &["ssh.long_banner"]), ("ssh.kexinit_too_long", &[])];
    const YIELDS: Yields = Yields::Heads;
    type Message = SshBanners;
    type State = SshState;

    fn signatures(&self) -> Vec<Signature> {
        probe::signatures()
    }

    fn probe(&self, sample: &Sample<'_>) -> Probe {
        probe::probe(sample)
    }

    fn parse(&mut self, state: &mut SshState, mut bytes: &[u8], cx: &mut Parse<'_, Self>) {
        let direction = cx.direction();
        if !state.has_banner[direction] {
            bytes = state.read_banner(bytes, cx);
        }
        if !bytes.is_empty() && !state.is_done[direction] {
            state.read_offer(bytes, cx);
        }
        if state.is_done == [true; 2] {
            cx.stop();
        }
    }

    fn gap(&mut self, state: &mut SshState, len: Option<u64>, cx: &mut Parse<'_, Self>) {
        // The gap may lie in the lines before the banner. A banner that it cuts would be a wrong one.
        match (len, state.has_banner[cx.direction()]) {
            (None, _) => {}
            (Some(_), false) => state.banners.lines[cx.direction()].clear(),
            (Some(_), true) => state.is_done[cx.direction()] = true,
        }
    }

    fn memory(&self, state: &SshState) -> usize {
        state.banners.lines.iter().chain(&state.banners.offers).map(Vec::capacity).sum()
    }

    fn finish(&mut self, state: &mut SshState, cx: &mut Parse<'_, Self>) {
        if state.banners.client().or(state.banners.server()).is_some() {
            cx.emit(&state.banners);
        }
    }
}
