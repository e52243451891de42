//! A Kerberos message, as subscribers get it.

use asn1_rs::FromDer;
use kerberos_parser::krb5::{KdcRep, KdcReq, KrbError, PrincipalName};
use kerberos_parser::krb5_parser::{parse_as_rep, parse_as_req, parse_tgs_rep, parse_tgs_req};

pub(super) const AS_REQUEST: u8 = 10;
const AS_REPLY: u8 = 11;
pub(super) const TGS_REQUEST: u8 = 12;
const TGS_REPLY: u8 = 13;
pub(super) const ERROR: u8 = 30;
/// The tag of a message is its type, in the class of applications.
const TAG_BASE: u8 = 0x60;

/// A request to a key distribution centre, its reply, or an error (RFC 4120, 5.4 and 5.9).
#[derive(Clone, Debug, Default)]
pub struct KerberosMessage {
    kind: u8,
    client: Vec<String>,
    service: Vec<String>,
    realm: String,
    encryption: Option<i32>,
    ticket_encryption: Option<i32>,
    error_code: Option<i32>,
    pub(super) failed_request: Option<u8>,
}

fn parts(name: Option<PrincipalName>) -> Vec<String> {
    name.map(|name| name.name_string).unwrap_or_default()
}

impl KerberosMessage {
    pub(super) fn parse(bytes: &[u8]) -> Option<Self> {
        let kind = bytes.first()?.checked_sub(TAG_BASE)?;
        let message = match kind {
            AS_REQUEST => Self::of_request(parse_as_req(bytes).ok()?.1),
            TGS_REQUEST => Self::of_request(parse_tgs_req(bytes).ok()?.1),
            AS_REPLY => Self::of_reply(parse_as_rep(bytes).ok()?.1),
            TGS_REPLY => Self::of_reply(parse_tgs_rep(bytes).ok()?.1),
            ERROR => Self::of_error(KrbError::from_der(bytes).ok()?.1),
            _ => return None,
        };
        Some(Self { kind, ..message })
    }

    fn of_request(KdcReq { req_body: body, .. }: KdcReq<'_>) -> Self {
        Self { client: parts(body.cname), service: parts(body.sname), realm: body.realm.0, ..Self::default() }
    }

    fn of_reply(reply: KdcRep<'_>) -> Self {
        Self {
            client: reply.cname.name_string,
            service: reply.ticket.sname.name_string,
            realm: reply.crealm.0,
            encryption: Some(reply.enc_part.etype.0),
            ticket_encryption: Some(reply.ticket.enc_part.etype.0),
            ..Self::default()
        }
    }

    fn of_error(error: KrbError<'_>) -> Self {
        Self {
            client: parts(error.cname),
            service: error.sname.name_string,
            realm: error.realm.0,
            error_code: Some(error.error_code.0),
            ..Self::default()
        }
    }

    /// Its type: 10 and 11 for a login and its reply, 12 and 13 for a ticket to a service, and 30 for an error.
    pub fn kind(&self) -> u8 {
        self.kind
    }

    /// Whether a client has sent it.
    pub fn is_request(&self) -> bool {
        matches!(self.kind, AS_REQUEST | TGS_REQUEST)
    }

    /// The parts of the client's name, which is mostly the user's alone.
    pub fn client(&self) -> &[String] {
        &self.client
    }

    /// The parts of the service's name, such as `cifs` and its host.
    pub fn service(&self) -> &[String] {
        &self.service
    }

    /// The realm.
    pub fn realm(&self) -> &str {
        &self.realm
    }

    /// The type of encryption of a reply's part for the client, such as 18 for AES-256.
    pub fn encryption(&self) -> Option<i32> {
        self.encryption
    }

    /// The same for its ticket.
    pub fn ticket_encryption(&self) -> Option<i32> {
        self.ticket_encryption
    }

    /// The code of an error, such as 24 for a wrong password.
    pub fn error_code(&self) -> Option<i32> {
        self.error_code
    }
}
