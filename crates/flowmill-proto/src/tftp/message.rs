//! A TFTP request, as subscribers get it.

/// A request to read or write a file.
#[derive(Clone, Debug, Default)]
pub struct TftpRequest {
    pub(super) is_write: bool,
    pub(super) file: Vec<u8>,
    pub(super) mode: Vec<u8>,
}

impl TftpRequest {
    /// Whether the client is to send the file.
    pub fn is_write(&self) -> bool {
        self.is_write
    }

    /// The file's name. It is empty for a transfer whose request was not seen.
    pub fn file(&self) -> &[u8] {
        &self.file
    }

    /// `octet` or `netascii`, in lower case.
    pub fn mode(&self) -> &[u8] {
        &self.mode
    }
}
