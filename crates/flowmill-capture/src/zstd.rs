//! Reading a zstd file of any number of frames, as parallel and appending compressors write them.

use std::io::{self, BufRead, Read};

use ruzstd::decoding::errors::{FrameDecoderError, ReadFrameHeaderError};
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};

pub(crate) struct ZstdReader<R> {
    input: R,
    frame: FrameDecoder,
    /// What stopped the decoding. It is reported after the bytes before it.
    error: Option<io::Error>,
}

impl<R: BufRead> ZstdReader<R> {
    pub(crate) fn new(input: R) -> Self {
        Self { input, frame: FrameDecoder::new(), error: None }
    }

    fn start_frame(&mut self) -> io::Result<()> {
        match self.frame.reset(&mut self.input) {
            Err(FrameDecoderError::ReadFrameHeaderError(ReadFrameHeaderError::SkipFrame {
                length, ..
            })) => io::copy(&mut (&mut self.input).take(length.into()), &mut io::sink()).map(drop),
            result => result.map_err(io::Error::other),
        }
    }
}

impl<R: BufRead> Read for ZstdReader<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while self.frame.can_collect() == 0 {
            if let Some(error) = self.error.take() {
                return Err(error);
            } else if !self.frame.is_finished() {
                if let Err(error) =
                    self.frame.decode_blocks(&mut self.input, BlockDecodingStrategy::UptoBlocks(1))
                {
                    self.error = Some(io::Error::other(error));
                    // The decoder holds a window's worth back until the frame ends, so end it: an
                    // empty last block, and a checksum that nobody compares.
                    let _ = self.frame.decode_blocks(&[1, 0, 0, 0, 0, 0, 0][..], BlockDecodingStrategy::All);
                }
            } else if self.input.fill_buf()?.is_empty() {
                return Ok(0);
            } else {
                self.start_frame()?;
            }
        }
        self.frame.read(out)
    }
}
