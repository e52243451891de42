//! The decompressors, each fed as bytes arrive.

use std::io::Read;

use brotli_decompressor::{BrotliDecompressStream, BrotliResult, BrotliState, StandardAlloc};
use flate2::{Decompress, FlushDecompress, Status};
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};

const BUFFER: usize = 8 << 10;
/// RFC 9659 allows 8 MiB.
const ZSTD_WINDOW: u64 = 16 << 20;
const ZSTD_MAX_HEADER: usize = 18;

/// Why decoding ends early.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fault {
    Corrupt,
    TooLarge,
    /// The body ends inside the compressed data.
    Unfinished,
}

/// Takes decoded bytes.
pub(super) type Sink<'a> = &'a mut dyn FnMut(&[u8]) -> Result<(), Fault>;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Coding {
    Gzip,
    Deflate,
    Brotli,
    Zstd,
}

pub(super) enum Codec {
    /// Waiting for two bytes, which show what the coding really is.
    Unstarted(Coding, Option<u8>),
    /// With whether another gzip member may follow.
    Inflate(Decompress, bool),
    /// After a gzip member, which another may follow.
    BetweenMembers,
    Brotli(Box<BrotliState<StandardAlloc, StandardAlloc, StandardAlloc>>),
    Zstd(Box<Zstd>),
    /// The header named a coding that the body does not have.
    Plain,
    /// Whatever follows the compressed data is ignored.
    Ended,
}

impl Codec {
    fn start(coding: Coding, first: [u8; 2]) -> Self {
        // RFC 1950, 2.2. Some servers send "deflate" without that wrapper.
        let is_zlib = first[0] & 0x8F == 0x08 && u16::from_be_bytes(first).is_multiple_of(31);
        match (coding, first) {
            (Coding::Gzip | Coding::Deflate, [0x1F, 0x8B]) => Self::Inflate(Decompress::new_gzip(15), true),
            (Coding::Gzip, _) if !is_zlib => Self::Plain,
            (Coding::Gzip | Coding::Deflate, _) => Self::Inflate(Decompress::new(is_zlib), false),
            (Coding::Brotli, _) => {
                let alloc = StandardAlloc::default;
                Self::Brotli(Box::new(BrotliState::new_strict(alloc(), alloc(), alloc())))
            }
            (Coding::Zstd, [0x28, 0xB5]) => Self::Zstd(Box::new(Zstd::new())),
            (Coding::Zstd, _) => Self::Plain,
        }
    }

    /// Its window and tables, roughly.
    pub(super) fn memory(&self) -> usize {
        match self {
            Self::Inflate(..) => 48 << 10,
            Self::Brotli(state) => (128 << 10) + state.ringbuffer_size as usize,
            Self::Zstd(zstd) => {
                zstd.input.capacity()
                    + ((1 + zstd.frame.blocks_decoded()) << 18).min(2 * ZSTD_WINDOW as usize)
            }
            Self::Unstarted(..) | Self::BetweenMembers | Self::Plain | Self::Ended => 0,
        }
    }

    pub(super) fn push(&mut self, mut bytes: &[u8], out: Sink<'_>) -> Result<(), Fault> {
        let mut buffer = [0; BUFFER];
        loop {
            let (read, written, result) = match self {
                Self::Unstarted(coding, held) => {
                    let (coding, held) = (*coding, *held);
                    *self = match (held, bytes) {
                        (_, []) => return Ok(()),
                        (None, &[only]) => Self::Unstarted(coding, Some(only)),
                        (None, &[first, second, ..]) | (Some(first), &[second, ..]) => {
                            Self::start(coding, [first, second])
                        }
                    };
                    if let Self::Unstarted(..) = self {
                        return Ok(());
                    }
                    self.push(held.as_slice(), out)?;
                    continue;
                }
                Self::Inflate(inflate, has_members) => {
                    let before = (inflate.total_in(), inflate.total_out());
                    let status = inflate.decompress(bytes, &mut buffer, FlushDecompress::None);
                    let (read, written) =
                        ((inflate.total_in() - before.0) as usize, (inflate.total_out() - before.1) as usize);
                    if let Ok(Status::StreamEnd) = status {
                        *self = if *has_members { Self::BetweenMembers } else { Self::Ended };
                    }
                    (read, written, status.map(drop).map_err(|_| Fault::Corrupt))
                }
                Self::BetweenMembers => {
                    *self = match bytes {
                        [] => return Ok(()),
                        [0x1F, ..] => Self::Inflate(Decompress::new_gzip(15), true),
                        _ => Self::Ended,
                    };
                    continue;
                }
                Self::Brotli(state) => {
                    let (mut read, mut written) = (0, 0);
                    let (left, room) = (&mut bytes.len(), &mut buffer.len());
                    let status = BrotliDecompressStream(
                        left,
                        &mut read,
                        bytes,
                        room,
                        &mut written,
                        &mut buffer,
                        &mut 0,
                        state,
                    );
                    if let BrotliResult::ResultSuccess = status {
                        *self = Self::Ended;
                    }
                    (
                        read,
                        written,
                        if let BrotliResult::ResultFailure = status { Err(Fault::Corrupt) } else { Ok(()) },
                    )
                }
                Self::Zstd(zstd) => return zstd.push(bytes, out),
                Self::Plain => return out(bytes),
                Self::Ended => return Ok(()),
            };
            out(&buffer[..written]).and(result)?;
            bytes = &bytes[read..];
            if written < BUFFER && (bytes.is_empty() || read + written == 0) {
                return Ok(());
            }
        }
    }

    /// Gives up what is held back when the body ends.
    pub(super) fn finish(&mut self, out: Sink<'_>) -> Result<(), Fault> {
        match self {
            Self::Unstarted(Coding::Gzip | Coding::Zstd, held) => out(held.as_slice()),
            Self::Zstd(zstd) => zstd.finish(out),
            Self::Inflate(..) | Self::Brotli(_) => Err(Fault::Unfinished),
            _ => Ok(()),
        }
    }
}

/// ruzstd wants whole blocks (RFC 8878, 3.1.1.2), so they are gathered here.
pub(super) struct Zstd {
    frame: FrameDecoder,
    input: Vec<u8>,
    has_checksum: bool,
}

impl Zstd {
    fn new() -> Self {
        let mut frame = FrameDecoder::new();
        frame.set_max_window_size(ZSTD_WINDOW);
        Self { frame, input: Vec::new(), has_checksum: false }
    }

    fn push(&mut self, bytes: &[u8], out: Sink<'_>) -> Result<(), Fault> {
        let mut input = std::mem::take(&mut self.input);
        input.extend_from_slice(bytes);
        let mut rest = &input[..];
        while let Some(after) = self.step(rest)? {
            rest = after;
            self.drain(out)?;
        }
        input.drain(..input.len() - rest.len());
        self.input = input;
        Ok(())
    }

    /// Decodes a frame header or a block, if all of it is there, and returns what follows.
    fn step<'a>(&mut self, input: &'a [u8]) -> Result<Option<&'a [u8]>, Fault> {
        let mut rest = input;
        if self.frame.is_finished() {
            return match self.frame.reset(&mut rest) {
                Ok(()) => {
                    self.has_checksum = input[4] & 0x04 != 0;
                    Ok(Some(rest))
                }
                Err(_) if input.len() < ZSTD_MAX_HEADER => Ok(None),
                Err(_) => Err(Fault::Corrupt),
            };
        }
        let Some(&[low, middle, high]) = input.first_chunk() else { return Ok(None) };
        let header = u32::from_le_bytes([low, middle, high, 0]) as usize;
        let (is_last, is_run) = (header & 1 != 0, header >> 1 & 3 == 1);
        if input.len()
            < 3 + if is_run { 1 } else { header >> 3 } + if is_last && self.has_checksum { 4 } else { 0 }
        {
            return Ok(None);
        }
        self.frame
            .decode_blocks(&mut rest, BlockDecodingStrategy::UptoBlocks(1))
            .map_err(|_| Fault::Corrupt)?;
        Ok(Some(rest))
    }

    fn drain(&mut self, out: Sink<'_>) -> Result<(), Fault> {
        let mut buffer = [0; BUFFER];
        while let Ok(len @ 1..) = self.frame.read(&mut buffer) {
            out(&buffer[..len])?;
        }
        Ok(())
    }

    /// The decoder holds a window's worth back until its frame ends, so a cut frame is ended here with
    /// an empty last block.
    fn finish(&mut self, out: Sink<'_>) -> Result<(), Fault> {
        if self.frame.is_finished() {
            return self.drain(out);
        }
        self.frame
            .decode_blocks(&[1, 0, 0, 0, 0, 0, 0][..], BlockDecodingStrategy::All)
            .map_err(|_| Fault::Corrupt)?;
        self.drain(out).and(Err(Fault::Unfinished))
    }
}
