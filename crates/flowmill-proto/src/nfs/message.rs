//! An NFS call and its reply, as subscribers get them.

use std::fmt;

use crate::common::names::{Names, name_or_number};

const V3_PROCEDURES: Names = &[
    ("NULL", 0),
    ("GETATTR", 1),
    ("SETATTR", 2),
    ("LOOKUP", 3),
    ("ACCESS", 4),
    ("READLINK", 5),
    ("READ", 6),
    ("WRITE", 7),
    ("CREATE", 8),
    ("MKDIR", 9),
    ("SYMLINK", 10),
    ("MKNOD", 11),
    ("REMOVE", 12),
    ("RMDIR", 13),
    ("RENAME", 14),
    ("LINK", 15),
    ("READDIR", 16),
    ("READDIRPLUS", 17),
    ("FSSTAT", 18),
    ("FSINFO", 19),
    ("PATHCONF", 20),
    ("COMMIT", 21),
];
const V4_OPERATIONS: Names = &[
    ("NULL", 0),
    ("COMPOUND", 1),
    ("CLOSE", 4),
    ("COMMIT", 5),
    ("CREATE", 6),
    ("LINK", 11),
    ("LOOKUP", 15),
    ("OPEN", 18),
    ("READ", 25),
    ("READDIR", 26),
    ("REMOVE", 28),
    ("RENAME", 29),
    ("SETATTR", 34),
    ("WRITE", 38),
];

/// Who a client says it is (RFC 5531, appendix A).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct UnixCredentials {
    /// The client's own name.
    pub machine_name: Vec<u8>,
    /// The user's number.
    pub uid: u32,
    /// The group's number.
    pub gid: u32,
}

/// A call of NFS 2, 3 or 4 with its reply. The reads or the writes of a file are one call together.
#[derive(Clone, Default)]
pub struct NfsCall {
    pub(super) version: u32,
    pub(super) procedure: u32,
    pub(super) xid: u32,
    pub(super) flavour: u32,
    pub(super) credentials: Option<UnixCredentials>,
    /// Whether RPCSEC_GSS has put a length and a number before its arguments and results.
    pub(super) is_signed: bool,
    pub(super) is_accepted: Option<bool>,
    pub(super) status: Option<u32>,
    pub(super) file_name: Vec<u8>,
    pub(super) new_name: Option<Vec<u8>>,
    /// The file that it is about, and the offset that it reads or writes.
    pub(super) handle: Vec<u8>,
    pub(super) offset: u64,
    pub(super) is_transfer: bool,
    /// Whether it is a message. Those that only look something up are not, though rules see them.
    pub(super) is_notable: bool,
    pub(super) transaction: u32,
}

impl NfsCall {
    /// 2, 3 or 4.
    pub fn version(&self) -> u32 {
        self.version
    }

    /// The procedure's number. In version 4 it is that of the compound's main operation.
    pub fn procedure(&self) -> u32 {
        self.procedure
    }

    /// The same as a name, such as `WRITE`.
    pub fn procedure_name(&self) -> String {
        let names = [&[], V3_PROCEDURES, V4_OPERATIONS][self.version.clamp(2, 4) as usize - 2];
        name_or_number(names, self.procedure).into()
    }

    /// The reply's status, which is 0 for success.
    pub fn status(&self) -> Option<u32> {
        self.status
    }

    /// The name of its file, without any folder. It is empty if that was not looked up on this connection.
    pub fn file_name(&self) -> &[u8] {
        &self.file_name
    }

    /// The name to which it renames that.
    pub fn new_name(&self) -> Option<&[u8]> {
        self.new_name.as_deref()
    }

    /// Who has made it, unless that is proved in another way.
    pub fn credentials(&self) -> Option<&UnixCredentials> {
        self.credentials.as_ref()
    }

    pub(super) fn memory(&self) -> usize {
        let machine = self.credentials().map_or(0, |credentials| credentials.machine_name.len());
        machine + self.file_name.len() + self.new_name().map_or(0, <[u8]>::len) + self.handle.len()
    }
}

impl fmt::Debug for NfsCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "NfsCall({} {})", self.procedure_name(), self.file_name.escape_ascii())
    }
}
