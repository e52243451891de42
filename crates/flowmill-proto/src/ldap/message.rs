//! An LDAP request and its responses, as subscribers get them.

use std::fmt;

use ldap_parser::FromBer;
use ldap_parser::ldap::{LdapMessage, LdapResult, ProtocolOp};

use crate::common::names::{Names, name_of};

/// RFC 4511, 4.2 to 4.14.
pub(super) const OPERATIONS: Names = &[
    ("bind_request", 0),
    ("bind_response", 1),
    ("unbind_request", 2),
    ("search_request", 3),
    ("search_result_entry", 4),
    ("search_result_done", 5),
    ("modify_request", 6),
    ("modify_response", 7),
    ("add_request", 8),
    ("add_response", 9),
    ("del_request", 10),
    ("del_response", 11),
    ("mod_dn_request", 12),
    ("mod_dn_response", 13),
    ("compare_request", 14),
    ("compare_response", 15),
    ("abandon_request", 16),
    ("search_result_reference", 19),
    ("extended_request", 23),
    ("extended_response", 24),
    ("intermediate_response", 25),
];

pub(super) fn parse(ber: &[u8]) -> Option<LdapMessage<'_>> {
    LdapMessage::from_ber(ber).ok().map(|(_, message)| message)
}

/// The name of the entry that an operation is about.
pub(super) fn entry_of<'a>(operation: &'a ProtocolOp<'_>) -> Option<&'a str> {
    let name = match operation {
        ProtocolOp::BindRequest(request) => &request.name,
        ProtocolOp::SearchRequest(request) => &request.base_object,
        ProtocolOp::SearchResultEntry(entry) => &entry.object_name,
        ProtocolOp::ModifyRequest(request) => &request.object,
        ProtocolOp::AddRequest(request) => &request.entry,
        ProtocolOp::DelRequest(name) => name,
        ProtocolOp::ModDnRequest(request) => &request.entry,
        ProtocolOp::CompareRequest(request) => &request.entry,
        response => &result_of(response)?.matched_dn,
    };
    Some(&name.0)
}

/// The result in a response that ends its exchange.
pub(super) fn result_of<'a, 'b>(operation: &'a ProtocolOp<'b>) -> Option<&'a LdapResult<'b>> {
    match operation {
        ProtocolOp::BindResponse(response) => Some(&response.result),
        ProtocolOp::ModifyResponse(response) => Some(&response.result),
        ProtocolOp::ExtendedResponse(response) => Some(&response.result),
        ProtocolOp::SearchResultDone(result)
        | ProtocolOp::AddResponse(result)
        | ProtocolOp::DelResponse(result)
        | ProtocolOp::ModDnResponse(result)
        | ProtocolOp::CompareResponse(result) => Some(result),
        _ => None,
    }
}

/// A request with its responses. A notice from the server has no request.
#[derive(Clone, Default)]
pub struct LdapExchange {
    pub(super) id: u32,
    pub(super) request: Option<Vec<u8>>,
    pub(super) responses: Vec<Vec<u8>>,
    /// How many have come, whether or not they are kept, and whether the last of those has.
    pub(super) response_count: u64,
    pub(super) is_done: bool,
    pub(super) transaction: u32,
}

impl LdapExchange {
    /// The number that the client has given it.
    pub fn message_id(&self) -> u32 {
        self.id
    }

    /// The request's operation, such as `search_request`.
    pub fn operation(&self) -> Option<&'static str> {
        name_of(OPERATIONS, parse(self.request()?)?.protocol_op.tag().0)
    }

    /// The name of the entry that the request is about, which in a bind is the user's.
    pub fn dn(&self) -> Option<String> {
        entry_of(&parse(self.request()?)?.protocol_op).map(String::from)
    }

    /// The code in the last response, such as 0 for success and 49 for a wrong password.
    pub fn result_code(&self) -> Option<u32> {
        result_of(&parse(self.responses.last()?)?.protocol_op).map(|result| result.result_code.0)
    }

    /// The request in BER, with any password.
    pub fn request(&self) -> Option<&[u8]> {
        self.request.as_deref()
    }

    /// The responses in BER. Of a long search, they are the first 256 or 64 KiB, and the last. Rules see them all.
    pub fn responses(&self) -> impl Iterator<Item = &[u8]> {
        self.responses.iter().map(Vec::as_slice)
    }

    pub(super) fn memory(&self) -> usize {
        self.request.iter().chain(&self.responses).map(|ber| size_of_val(ber) + ber.len()).sum()
    }
}

impl fmt::Debug for LdapExchange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "LdapExchange({} {:?} {:?})", self.id, self.operation(), self.dn())
    }
}
