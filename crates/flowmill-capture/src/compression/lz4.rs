//! Reading an lz4 file of any number of frames.

use std::io::{self, BufRead, Read};

use lz4_flex::frame::FrameDecoder;

pub(super) struct Lz4Reader<R: BufRead>(FrameDecoder<R>);

impl<R: BufRead> Lz4Reader<R> {
    pub(super) fn new(input: R) -> Self {
        Self(FrameDecoder::new(input))
    }
}

impl<R: BufRead> Read for Lz4Reader<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        // The decoder reads nothing at the end of each frame, and then goes on with the next.
        loop {
            let count = self.0.read(out)?;
            if count > 0 || out.is_empty() || self.0.get_mut().fill_buf()?.is_empty() {
                return Ok(count);
            }
        }
    }
}
