//! What events, filters and rules see of an SNMP message.

use flowmill_core::Direction;
use flowmill_core::Keyword::Name;

use super::SnmpMessage;
use crate::common::names::{Names, name_or_number};

const KINDS: Names = &[
    ("get_request", 0),
    ("get_next_request", 1),
    ("response", 2),
    ("set_request", 3),
    ("trap_v1", 4),
    ("get_bulk_request", 5),
    ("inform_request", 6),
    ("trap_v2", 7),
    ("report", 8),
];
const ERRORS: Names =
    &[("tooBig", 1), ("noSuchName", 2), ("badValue", 3), ("readOnly", 4), ("genErr", 5), ("noAccess", 6)];
const TRAPS: Names = &[
    ("coldStart", 0),
    ("warmStart", 1),
    ("linkDown", 2),
    ("linkUp", 3),
    ("authenticationFailure", 4),
    ("egpNeighborLoss", 5),
    ("enterpriseSpecific", 6),
];

flowmill_core::fields! {
    SnmpMessage as message {
        version: number = message.version,
        pdu_type: text.keywords(&[]) = message.kind.map_or("encrypted".into(), |kind| name_or_number(KINDS, kind)),
        pdu_number: number.for_rules().keywords(&[Name("snmp.pdu_type")]).names(KINDS) = message.kind,
        error: text = (message.error != 0).then(|| name_or_number(ERRORS, message.error)),
        trap: with((kind, enterprise, agent) in &message.trap) {
            trap_type: text.keywords(&[]) = name_or_number(TRAPS, *kind),
            trap_number: number.for_rules().keywords(&[Name("snmp.trap_type")]).names(TRAPS) = kind,
            trap_oid: text = enterprise,
            trap_address: text = agent,
        },
        vars: texts = &message.variables,
        community: password = message.community,
        usm: text = message.user,
    }

    fn role(&self) -> Option<Direction> {
        self.kind.map(|_| if self.is_response() { Direction::ToClient } else { Direction::ToServer })
    }
}
