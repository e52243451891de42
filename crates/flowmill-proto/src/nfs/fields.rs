//! What events, filters and rules see of an NFS call.

use flowmill_core::Keyword::Name;

use super::NfsCall;
use crate::common::names::{Names, name_or_number};

const STATUSES: Names = &[
    ("OK", 0),
    ("ERR_PERM", 1),
    ("ERR_NOENT", 2),
    ("ERR_IO", 5),
    ("ERR_NXIO", 6),
    ("ERR_ACCES", 13),
    ("ERR_EXIST", 17),
    ("ERR_XDEV", 18),
    ("ERR_NODEV", 19),
    ("ERR_NOTDIR", 20),
    ("ERR_ISDIR", 21),
    ("ERR_INVAL", 22),
    ("ERR_FBIG", 27),
    ("ERR_NOSPC", 28),
    ("ERR_ROFS", 30),
    ("ERR_MLINK", 31),
    ("ERR_NAMETOOLONG", 63),
    ("ERR_NOTEMPTY", 66),
    ("ERR_DQUOT", 69),
    ("ERR_STALE", 70),
    ("ERR_BADHANDLE", 10_001),
    ("ERR_NOTSUPP", 10_004),
    ("ERR_SERVERFAULT", 10_006),
];
const FLAVOURS: Names = &[("NULL", 0), ("UNIX", 1), ("SHORT", 2), ("DH", 3), ("GSS", 6)];

impl NfsCall {
    /// Where its file's bytes start, if it is a transfer by this procedure.
    fn transfer(&self, procedure: &str) -> Option<u64> {
        (self.is_transfer && self.procedure_name() == procedure).then_some(self.offset)
    }
}

flowmill_core::fields! {
    NfsCall as call {
        version: number.to_server().keywords(&[Name("nfs.version"), Name("nfs_version")]) = call.version(),
        procedure: text.to_server().common() = call.procedure_name(),
        procedure_number: number.for_rules().to_server().keywords(&[Name("nfs_procedure")]) = call.procedure(),
        filename: text.to_server() = call.file_name(),
        id: number = u64::from(call.transaction) + 1,
        file_tx: flag = call.is_transfer,
        type: text.keywords(&[]) = if call.is_accepted.is_some() || call.is_transfer { "response" } else { "request" },
        status: text.to_client() = call.status().map(|status| name_or_number(STATUSES, status)),
        read: group(offset in call.transfer("READ")) { first: flag = offset == 0 },
        write: group(offset in call.transfer("WRITE")) { first: flag = offset == 0 },
        rename: group(new_name in call.new_name()).to_server() { from: text = call.file_name(), to: text = new_name },
        rpc: section(() in [()]) {
            xid: number = call.xid,
            status: text.to_client() = call.is_accepted.map(|is_accepted| if is_accepted { "ACCEPTED" } else { "DENIED" }),
            auth_type: text.to_server() = name_or_number(FLAVOURS, call.flavour),
            creds: group(credentials in call.credentials()).to_server() {
                machine_name: text = credentials.machine_name,
                uid: number = credentials.uid,
                gid: number = credentials.gid,
            },
        },
    }

    fn transaction(&self) -> Option<u32> {
        Some(self.transaction)
    }
}
