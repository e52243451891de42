//! An SNMP message, as subscribers get it.

use snmp_parser::{
    ScopedPduData, SecurityParameters, SnmpGenericMessage, SnmpPdu, parse_snmp_generic_message,
};

/// A message of SNMP 1, 2c or 3.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct SnmpMessage {
    /// 1, 2 or 3.
    pub version: u8,
    /// The password of versions 1 and 2.
    pub community: Option<String>,
    /// The user of version 3.
    pub user: Option<String>,
    /// The type of its PDU, such as 0 for a get, 2 for a response and 3 for a set. There is none if that is encrypted.
    pub kind: Option<u32>,
    /// The id that a request shares with its response.
    pub request_id: Option<u32>,
    /// A response's error, or 0.
    pub error: u32,
    /// The names of its variables, such as `1.3.6.1.2.1.1.3.0`.
    pub variables: Vec<String>,
    /// The type, the enterprise and the agent of a trap of version 1.
    pub(super) trap: Option<(u8, String, std::net::Ipv4Addr)>,
}

impl SnmpMessage {
    pub(super) fn parse(bytes: &[u8]) -> Option<Self> {
        Some(match parse_snmp_generic_message(bytes).ok()?.1 {
            SnmpGenericMessage::V1(message) => {
                Self { version: 1, community: Some(message.community), ..Self::of(&message.pdu) }
            }
            SnmpGenericMessage::V2(message) => {
                Self { version: 2, community: Some(message.community), ..Self::of(&message.pdu) }
            }
            SnmpGenericMessage::V3(message) => {
                let content = if let ScopedPduData::Plaintext(scoped) = &message.data {
                    Self::of(&scoped.data)
                } else {
                    Self::default()
                };
                let user = if let SecurityParameters::USM(security) = message.security_params {
                    Some(security.msg_user_name)
                } else {
                    None
                };
                Self { version: 3, user, ..content }
            }
        })
    }

    fn of(pdu: &SnmpPdu<'_>) -> Self {
        let variables = pdu.vars_iter().map(|variable| variable.oid.to_id_string()).collect();
        let message = Self { kind: Some(pdu.pdu_type().0), variables, ..Self::default() };
        match pdu {
            SnmpPdu::Generic(pdu) => Self { request_id: Some(pdu.req_id), error: pdu.err.0, ..message },
            SnmpPdu::Bulk(pdu) => Self { request_id: Some(pdu.req_id), ..message },
            SnmpPdu::TrapV1(pdu) => {
                let snmp_parser::NetworkAddress::IPv4(agent) = pdu.agent_addr;
                Self { trap: Some((pdu.generic_trap.0, pdu.enterprise.to_id_string(), agent)), ..message }
            }
        }
    }

    /// Whether it is a response or a report.
    pub fn is_response(&self) -> bool {
        matches!(self.kind, Some(2 | 8))
    }
}
