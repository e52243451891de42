//! What events, filters and rules see of a Kerberos message.

use flowmill_core::Direction;
use flowmill_core::Keyword::Name;
use kerberos_parser::krb5::ErrorCode;

use super::KerberosMessage;
use crate::common::names::{Names, name_of, name_or_number};

const TYPES: Names = &[
    ("KRB_AS_REQ", 10),
    ("KRB_AS_REP", 11),
    ("KRB_TGS_REQ", 12),
    ("KRB_TGS_REP", 13),
    ("KRB_ERROR", 30),
    ("AS_REQ", 10),
    ("AS_REP", 11),
    ("TGS_REQ", 12),
    ("TGS_REP", 13),
    ("ERROR", 30),
];
/// `weak` stands for all but AES and Camellia (RFC 6649 and 8429).
const ENCRYPTIONS: Names = &[
    ("des-cbc-crc", 1),
    ("des-cbc-md4", 2),
    ("des-cbc-md5", 3),
    ("des3-cbc-md5", 5),
    ("des3-cbc-sha1", 7),
    ("des3-cbc-sha1-kd", 16),
    ("aes128-cts-hmac-sha1-96", 17),
    ("aes256-cts-hmac-sha1-96", 18),
    ("aes128-cts-hmac-sha256-128", 19),
    ("aes256-cts-hmac-sha384-192", 20),
    ("rc4-hmac", 23),
    ("rc4-hmac-exp", 24),
    ("camellia128-cts-cmac", 25),
    ("camellia256-cts-cmac", 26),
    ("weak", 1),
    ("weak", 2),
    ("weak", 3),
    ("weak", 5),
    ("weak", 7),
    ("weak", 16),
    ("weak", 23),
    ("weak", 24),
];

pub(super) fn is_weak(encryption: i32) -> bool {
    !matches!(encryption, 17..=20 | 25 | 26)
}

/// Suricata writes this for a name that is missing.
fn joined(parts: &[String]) -> String {
    if parts.is_empty() { "<empty>".into() } else { parts.join("/") }
}

flowmill_core::fields! {
    KerberosMessage as message {
        msg_type: text.keywords(&[]) = name_of(TYPES, message.kind()),
        type_number: number.for_rules().keywords(&[Name("krb5_msg_type")]).names(TYPES) = message.kind(),
        failed_request: text = message.failed_request.and_then(|kind| name_of(TYPES, kind)),
        error_code: text = message.error_code().map(|code| format!("{:?}", ErrorCode(code))),
        error_number: number.for_rules().keywords(&[Name("krb5_err_code")]) = message.error_code().map(i32::cast_unsigned),
        cname: text.keywords(&[]) = joined(message.client()),
        realm: text = message.realm(),
        sname: text.keywords(&[]) = joined(message.service()),
        cname_parts: texts.for_rules().keywords(&[Name("krb5.cname"), Name("krb5_cname")]) = message.client(),
        sname_parts: texts.for_rules().keywords(&[Name("krb5.sname"), Name("krb5_sname")]) = message.service(),
        encryption: text = message.encryption().map_or("<none>".into(), |kind| name_or_number(ENCRYPTIONS, kind.cast_unsigned())),
        weak_encryption: flag = message.encryption().is_some_and(is_weak),
        ticket: with(kind in message.ticket_encryption()) {
            ticket_encryption: text.keywords(&[]) = name_or_number(ENCRYPTIONS, kind.cast_unsigned()),
            ticket_weak_encryption: flag = is_weak(kind),
            ticket_encryption_number: number.for_rules().keywords(&[Name("krb5.ticket_encryption")]).names(ENCRYPTIONS)
                = kind.cast_unsigned(),
        },
    }

    fn role(&self) -> Option<Direction> {
        Some(if self.is_request() { Direction::ToServer } else { Direction::ToClient })
    }
}
