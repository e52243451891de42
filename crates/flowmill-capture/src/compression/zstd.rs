//! Reading a zstd file of any number of frames, and verifying their checksums.

use std::io::{self, BufRead, ErrorKind, Read};

use ruzstd::decoding::errors::{FrameDecoderError, ReadFrameHeaderError};
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};

use super::MAX_WINDOW;

pub(super) struct ZstdReader<R> {
    input: R,
    frame: FrameDecoder,
    /// What stopped the decoding. It is reported after the bytes before it.
    error: Option<io::Error>,
}

impl<R: BufRead> ZstdReader<R> {
    pub(super) fn new(input: R) -> Self {
        let mut frame = FrameDecoder::new();
        frame.set_max_window_size(MAX_WINDOW);
        Self { input, frame, error: None }
    }

    fn start_frame(&mut self) -> io::Result<()> {
        match self.frame.reset(&mut self.input) {
            Ok(()) => Ok(()),
            Err(FrameDecoderError::ReadFrameHeaderError(ReadFrameHeaderError::SkipFrame {
                length, ..
            })) => io::copy(&mut (&mut self.input).take(length.into()), &mut io::sink()).map(drop),
            Err(FrameDecoderError::WindowSizeTooBig { .. }) => Err(ErrorKind::OutOfMemory.into()),
            Err(_) => Err(self.failure()),
        }
    }

    fn decode_block(&mut self) {
        if self.frame.decode_blocks(&mut self.input, BlockDecodingStrategy::UptoBlocks(1)).is_err() {
            self.error = Some(self.failure());
            // The decoder holds a window's worth back until the frame ends, so end it: an
            // empty last block, and a checksum that nobody compares.
            let _ = self.frame.decode_blocks(&[1, 0, 0, 0, 0, 0, 0][..], BlockDecodingStrategy::All);
        }
    }

    /// Why the decoder has just failed, as far as the state of the input shows it.
    fn failure(&mut self) -> io::Error {
        match self.input.fill_buf() {
            Ok([]) => ErrorKind::UnexpectedEof.into(),
            Ok(_) => ErrorKind::InvalidData.into(),
            Err(error) => error,
        }
    }

    /// Whether the frame, all of whose bytes have been read, has a checksum that they do not match.
    fn fails_checksum(&self) -> bool {
        self.frame
            .get_checksum_from_data()
            .is_some_and(|sum| Some(sum) != self.frame.get_calculated_checksum())
    }
}

impl<R: BufRead> Read for ZstdReader<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while self.frame.can_collect() == 0 {
            if let Some(error) = self.error.take() {
                return Err(error);
            } else if !self.frame.is_finished() {
                self.decode_block();
            } else if self.fails_checksum() {
                return Err(ErrorKind::InvalidData.into());
            } else if self.input.fill_buf()?.is_empty() {
                return Ok(0);
            } else {
                self.start_frame()?;
            }
        }
        self.frame.read(out)
    }
}
