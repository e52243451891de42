//! Recognising a compressed capture by its first bytes, and decompressing it.

mod lz4;
mod zstd;

use std::io::{self, BufRead, ErrorKind, Read};

use bzip2::bufread::MultiBzDecoder;
use flate2::bufread::MultiGzDecoder;
use lzma_rust2::XzReader;

use lz4::Lz4Reader;
use zstd::ZstdReader;

/// The bytes that [`Compression::of`] looks at.
pub(crate) const MAGIC_LEN: usize = 4;
/// The most earlier bytes that compressed data may refer to. `xz -9` uses 64 MiB, and `zstd --long` 128.
const MAX_WINDOW: u64 = 256 << 20;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Compression {
    Gzip,
    Zstd,
    Lz4,
    Xz,
    Bzip2,
}

impl Compression {
    /// The compression of a file that starts with these bytes, if it has any.
    pub(crate) fn of(start: &[u8]) -> Option<Self> {
        Some(match start {
            [0x1F, 0x8B, ..] => Self::Gzip,
            // The second is a skippable frame, which `pzstd` starts with.
            [0x28, 0xB5, 0x2F, 0xFD, ..] | [0x50..=0x5F, 0x2A, 0x4D, 0x18, ..] => Self::Zstd,
            // The second is the legacy format of `lz4 -l`.
            [0x04, 0x22, 0x4D, 0x18, ..] | [0x02, 0x21, 0x4C, 0x18, ..] => Self::Lz4,
            [0xFD, b'7', b'z', b'X', ..] => Self::Xz,
            [b'B', b'Z', b'h', b'1'..=b'9', ..] => Self::Bzip2,
            _ => return None,
        })
    }

    fn name(self) -> &'static str {
        match self {
            Self::Gzip => "gzip",
            Self::Zstd => "zstd",
            Self::Lz4 => "lz4",
            Self::Xz => "xz",
            Self::Bzip2 => "bzip2",
        }
    }

    /// Reads every member of `input`, as parallel and appending compressors write several.
    pub(crate) fn decompress(self, input: impl BufRead + 'static) -> Decompressor {
        let decoder: Box<dyn Read> = match self {
            Self::Gzip => Box::new(MultiGzDecoder::new(input)),
            Self::Zstd => Box::new(ZstdReader::new(input)),
            Self::Lz4 => Box::new(Lz4Reader::new(input)),
            // Its limit is in KiB, and covers the decoder's own tables too.
            Self::Xz => Box::new(XzReader::new_mem_limit(input, true, (MAX_WINDOW >> 10) as u32 + 1024)),
            Self::Bzip2 => Box::new(MultiBzDecoder::new(input)),
        };
        Decompressor { compression: self, decoder }
    }
}

/// Decompressed bytes. Its errors are those of the operating system, or else sentences about the data.
pub(crate) struct Decompressor {
    compression: Compression,
    decoder: Box<dyn Read>,
}

impl Read for Decompressor {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.decoder.read(out).map_err(|error| {
            let fault = match error.kind() {
                _ if error.raw_os_error().is_some() => return error,
                ErrorKind::Interrupted => return error,
                ErrorKind::UnexpectedEof => "ends too early".into(),
                ErrorKind::OutOfMemory => format!("needs a window of more than {} MiB", MAX_WINDOW >> 20),
                _ => "is damaged or fails its checksum".into(),
            };
            io::Error::new(error.kind(), format!("its {} data {fault}", self.compression.name()))
        })
    }
}
