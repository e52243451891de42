//! The digests of a file.

use md5::Md5;
use sha1::{Digest, Sha1};
use sha2::Sha256;

/// A kind of digest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs, reason = "they are the algorithms' names")]
pub enum FileHash {
    Md5,
    Sha1,
    Sha256,
}

impl FileHash {
    /// Every kind.
    pub const ALL: [Self; 3] = [Self::Md5, Self::Sha1, Self::Sha256];

    /// `md5`, `sha1` or `sha256`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Md5 => "md5",
            Self::Sha1 => "sha1",
            Self::Sha256 => "sha256",
        }
    }
}

#[derive(Default)]
pub(super) struct Hashes {
    md5: Option<Md5>,
    sha1: Option<Sha1>,
    sha256: Option<Sha256>,
    /// By kind, once the file has ended.
    digests: [Option<Vec<u8>>; 3],
}

impl Hashes {
    /// Starts those that are `wanted`, by kind.
    pub(super) fn new([md5, sha1, sha256]: [bool; 3]) -> Self {
        Self {
            md5: md5.then(Md5::new),
            sha1: sha1.then(Sha1::new),
            sha256: sha256.then(Sha256::new),
            digests: Default::default(),
        }
    }

    pub(super) fn update(&mut self, bytes: &[u8]) {
        if let Some(hasher) = &mut self.md5 {
            hasher.update(bytes);
        }
        if let Some(hasher) = &mut self.sha1 {
            hasher.update(bytes);
        }
        if let Some(hasher) = &mut self.sha256 {
            hasher.update(bytes);
        }
    }

    pub(super) fn finish(&mut self) {
        self.digests = [
            self.md5.take().map(|hasher| hasher.finalize().to_vec()),
            self.sha1.take().map(|hasher| hasher.finalize().to_vec()),
            self.sha256.take().map(|hasher| hasher.finalize().to_vec()),
        ];
    }

    pub(super) fn digest(&self, kind: FileHash) -> Option<&[u8]> {
        self.digests[kind as usize].as_deref()
    }
}
