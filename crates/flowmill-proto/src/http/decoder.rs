//! Undoing a body's content and transfer codings, within a size limit.

use super::codec::{Codec, Coding, Fault, Sink};
use super::head::Head;

const MAX_CODINGS: usize = 3;
/// A body may decode to this much, plus `MAX_RATIO` times its own length. Deflate cannot reach that
/// ratio, so only a bomb does.
const FREE_BYTES: u64 = 16 << 20;
const MAX_RATIO: u64 = 1100;

/// What a pipeline's bodies have decoded beyond that ratio. It is limited too, since many small bombs cost as
/// much as a large one, and is paid off by their encoded bytes.
#[derive(Default)]
pub(super) struct Reserve {
    drawn: u64,
}

impl Reserve {
    const BYTES: u64 = 16 * FREE_BYTES;
}

pub(super) struct Decoder {
    /// The outermost first. None are left after a fault.
    codecs: Vec<Codec>,
    /// The bytes that may still come out of the codecs: by the ratio, and from the reserve.
    earned: u64,
    free: u64,
}

impl Decoder {
    /// A decoder for the body after `head`, if it has codings and all are known.
    /// It fails if they are too many.
    pub(super) fn of(head: &Head) -> Result<Option<Self>, Fault> {
        let mut codecs = Vec::new();
        for header in ["content-encoding", "transfer-encoding"] {
            let values = head.headers().filter(|(name, _)| name.eq_ignore_ascii_case(header.as_bytes()));
            for name in
                values.flat_map(|(_, value)| value.split(|&byte| byte == b',')).map(<[u8]>::trim_ascii)
            {
                let is =
                    |names: &[&str]| names.iter().any(|known| name.eq_ignore_ascii_case(known.as_bytes()));
                let coding = match () {
                    () if is(&["", "chunked", "identity", "none"]) => continue,
                    () if codecs.len() == MAX_CODINGS => return Err(Fault::TooLarge),
                    () if is(&["gzip", "x-gzip"]) => Coding::Gzip,
                    () if is(&["deflate", "x-deflate"]) => Coding::Deflate,
                    () if is(&["br"]) => Coding::Brotli,
                    () if is(&["zstd"]) => Coding::Zstd,
                    () => return Ok(None),
                };
                codecs.insert(0, Codec::Unstarted(coding, None));
            }
        }
        Ok((!codecs.is_empty()).then_some(Self { codecs, earned: 0, free: FREE_BYTES }))
    }

    pub(super) fn memory(&self) -> usize {
        self.codecs.iter().map(Codec::memory).sum()
    }

    /// Decodes the next bytes, or with `None` what is held back at the end. A fault is returned once.
    pub(super) fn push(
        &mut self,
        bytes: Option<&[u8]>,
        reserve: &mut Reserve,
        out: &mut dyn FnMut(&[u8]),
    ) -> Result<(), Fault> {
        if self.codecs.is_empty() {
            return Ok(());
        }
        let len = bytes.map_or(0, |bytes| bytes.len() as u64);
        reserve.drawn = reserve.drawn.saturating_sub(len * 16);
        let lent = self.free.min(Reserve::BYTES - reserve.drawn);
        let mut allowance = self.earned.saturating_add(len * MAX_RATIO + lent);
        let out: Sink<'_> = &mut |bytes| {
            out(bytes);
            Ok(())
        };
        let result = match bytes {
            Some(bytes) => pass(&mut self.codecs, bytes, &mut allowance, out),
            None => finish(&mut self.codecs, &mut allowance, out),
        };
        let drawn = lent.saturating_sub(allowance);
        (self.earned, self.free, reserve.drawn) =
            (allowance.saturating_sub(lent), self.free - drawn, reserve.drawn + drawn);
        if result.is_err() || bytes.is_none() {
            self.codecs.clear();
        }
        result
    }
}

/// Takes one codec's output on through the `rest`. Every stage's output counts against the allowance.
fn pass_on(rest: &mut [Codec], bytes: &[u8], allowance: &mut u64, out: Sink<'_>) -> Result<(), Fault> {
    *allowance = allowance.checked_sub(bytes.len() as u64).ok_or(Fault::TooLarge)?;
    pass(rest, bytes, allowance, out)
}

fn pass(codecs: &mut [Codec], bytes: &[u8], allowance: &mut u64, out: Sink<'_>) -> Result<(), Fault> {
    match codecs {
        _ if bytes.is_empty() => Ok(()),
        [] => out(bytes),
        [first, rest @ ..] => first.push(bytes, &mut |bytes| pass_on(rest, bytes, allowance, out)),
    }
}

fn finish(codecs: &mut [Codec], allowance: &mut u64, out: Sink<'_>) -> Result<(), Fault> {
    let [first, rest @ ..] = codecs else { return Ok(()) };
    let own = first.finish(&mut |bytes| pass_on(rest, bytes, allowance, out));
    own.and(finish(rest, allowance, out))
}
