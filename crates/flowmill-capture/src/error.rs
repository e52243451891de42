//! Why a capture cannot be read.

use std::io;
use std::path::{Path, PathBuf};

/// A capture or an interface that cannot be read, and the cause.
#[derive(Debug, thiserror::Error)]
#[error("{}: {fault}", path.display())]
pub struct CaptureError {
    path: PathBuf,
    fault: CaptureFault,
}

impl CaptureError {
    /// The failure of whatever has this path or name, as with an `io::Error`.
    pub fn new(path: impl AsRef<Path>, fault: impl Into<CaptureFault>) -> Self {
        Self { path: path.as_ref().to_owned(), fault: fault.into() }
    }

    /// The file or folder, or the name of a stream, an interface or a queue.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// What is wrong with it.
    pub fn fault(&self) -> &CaptureFault {
        &self.fault
    }
}

/// The cause of a [`CaptureError`].
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CaptureFault {
    /// The operating system or the decompressor refused.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The input has no bytes.
    #[error("is empty")]
    Empty,
    /// The input does not begin with a whole pcap or pcapng header.
    #[error("is not a pcap or pcapng capture")]
    NotACapture,
    /// A folder holds no capture.
    #[error("holds no pcap or pcapng capture")]
    NoCaptures,
    /// A file was truncated while it was mapped.
    #[error("became shorter while it was being read")]
    Shrank,
    /// This many other compressed captures hold packets of the same time.
    #[error(
        "overlaps in time with {0} other compressed captures, which is the limit; decompress or merge them first"
    )]
    TooManyCompressed(usize),
    /// No interface has that name.
    #[error("there is no such interface; `ip link` lists them")]
    NoInterface,
    /// The process lacks these capabilities.
    #[error("not permitted; run as root, or with the capabilities {0}")]
    NotPermitted(&'static str),
    /// The host needs the interface, and AF_XDP would take its packets. The text says why.
    #[error("{0}")]
    InUse(String),
    /// An interface or queue cannot be used as it is. The text says what to do.
    #[error("{0}")]
    Unusable(String),
}

impl CaptureFault {
    /// Whether the file is empty or gone, as the newest and the oldest of a ring of captures often are.
    pub(crate) fn is_empty_or_gone(&self) -> bool {
        match self {
            Self::Io(error) => error.kind() == io::ErrorKind::NotFound,
            fault => matches!(fault, Self::Empty),
        }
    }
}
