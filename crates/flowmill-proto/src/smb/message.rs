//! An SMB command and its response, as subscribers get them.

use std::fmt;

use crate::dcerpc::DcerpcCall;

/// Who has logged in with NTLM (MS-NLMP, 2.2.1.3). Texts are in UTF-8.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct NtlmLogin {
    /// The user's domain.
    pub domain: Vec<u8>,
    /// The user, who is nobody in an anonymous login.
    pub user: Vec<u8>,
    /// The client's own name.
    pub host: Vec<u8>,
    pub(super) version: Option<String>,
}

/// What a server says of a file that it has opened.
#[derive(Clone, Copy)]
pub(super) struct Attributes {
    /// When it was created, read, written and changed, in seconds since 1970.
    pub times: [u64; 4],
    pub size: u64,
}

/// What only some commands have.
#[derive(Clone, Default)]
pub(super) enum Detail {
    #[default]
    None,
    Negotiate {
        dialects: Vec<Vec<u8>>,
        guids: [Option<[u8; 16]>; 2],
        most_read_and_written: Option<[u32; 2]>,
    },
    /// Each end's operating system and software are known only in SMB1.
    Session {
        ntlm: Option<NtlmLogin>,
        kerberos: Option<(String, Vec<String>)>,
        software: [Option<[Vec<u8>; 2]>; 2],
    },
    Tree {
        is_pipe: bool,
        kind: Option<u8>,
        services: [Option<Vec<u8>>; 2],
    },
    Create {
        disposition: u32,
        deletes_on_close: bool,
        attributes: Option<Attributes>,
    },
    Control(u32),
    Rename(Vec<u8>),
    Delete,
    Call(DcerpcCall),
}

/// A command of SMB 1, 2 or 3 with its response. Names are in UTF-8, unless an old client has sent another character set.
///
/// The reads or the writes of a file are one exchange together, and so is each DCE/RPC call on a pipe.
#[derive(Clone, Default)]
pub struct SmbExchange {
    pub(super) is_smb1: bool,
    pub(super) command: u16,
    pub(super) status: Option<u32>,
    /// Whether that is a class and a code of DOS.
    pub(super) has_dos_status: bool,
    pub(super) dialect: Option<Vec<u8>>,
    pub(super) session: u64,
    pub(super) tree: u32,
    pub(super) share: Option<Vec<u8>>,
    pub(super) file_name: Option<Vec<u8>>,
    /// The file that it is about, and the offset that it reads.
    pub(super) handle: Vec<u8>,
    pub(super) offset: u64,
    pub(super) detail: Detail,
    /// Whether it is a message even if it succeeds. Those that only serve others are not.
    pub(super) is_notable: bool,
    pub(super) transaction: u32,
}

impl SmbExchange {
    /// 1 for SMB1, and 2 for SMB2 and SMB3.
    pub fn version(&self) -> u8 {
        if self.is_smb1 { 1 } else { 2 }
    }

    /// The command's number in that version.
    pub fn command(&self) -> u16 {
        self.command
    }

    /// The response's status, which is 0 for success.
    pub fn status(&self) -> Option<u32> {
        self.status
    }

    /// The path of the share that it connects to, or that its file is in.
    pub fn share(&self) -> Option<&[u8]> {
        self.share.as_deref()
    }

    /// The path of its file or pipe within that.
    pub fn file_name(&self) -> Option<&[u8]> {
        self.file_name.as_deref()
    }

    /// The path to which it renames that.
    pub fn new_name(&self) -> Option<&[u8]> {
        if let Detail::Rename(name) = &self.detail { Some(name) } else { None }
    }

    /// Who sets up a session with NTLM.
    pub fn ntlm(&self) -> Option<&NtlmLogin> {
        if let Detail::Session { ntlm, .. } = &self.detail { ntlm.as_ref() } else { None }
    }

    /// The call that it is.
    pub fn dcerpc(&self) -> Option<&DcerpcCall> {
        if let Detail::Call(call) = &self.detail { Some(call) } else { None }
    }

    pub(super) fn memory(&self) -> usize {
        let texts = [&self.dialect, &self.share, &self.file_name].into_iter().flatten().map(Vec::capacity);
        let detail = match &self.detail {
            Detail::Negotiate { dialects, .. } => {
                dialects.iter().map(|name| size_of_val(name) + name.len()).sum()
            }
            Detail::Session { ntlm: Some(login), .. } => {
                login.domain.len() + login.user.len() + login.host.len()
            }
            Detail::Rename(name) => name.len(),
            Detail::Call(call) => call.memory(),
            _ => 0,
        };
        texts.sum::<usize>() + self.handle.capacity() + detail
    }
}

impl fmt::Debug for SmbExchange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "SmbExchange({} {})",
            self.command_name(),
            self.file_name().unwrap_or_default().escape_ascii()
        )
    }
}
