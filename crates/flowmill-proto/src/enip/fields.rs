//! What events, filters and rules see of an EtherNet/IP exchange.

use std::borrow::Cow;

use flowmill_core::Keyword::Name;

use super::{CipSegment, CipService, EnipExchange, EnipPdu};
use crate::common::names::{Expansion, Names, name_of, number_named};
use crate::common::variant;

const COMMANDS: Names = &[
    ("nop", 0),
    ("list_services", 4),
    ("list_identity", 0x63),
    ("list_interfaces", 0x64),
    ("register_session", 0x65),
    ("unregister_session", 0x66),
    ("send_rr_data", 0x6F),
    ("send_unit_data", 0x70),
    ("indicate_status", 0x72),
    ("cancel", 0x73),
];
const STATUSES: Names = &[
    ("success", 0),
    ("invalid_cmd", 1),
    ("no_resources", 2),
    ("incorrect_data", 3),
    ("invalid_session", 0x64),
    ("invalid_length", 0x65),
    ("unsupported_prot_rev", 0x69),
];
const VENDORS: Names = &[("Rockwell Automation/Allen-Bradley", 1)];
const DEVICE_TYPES: Names = &[
    ("AC Drive", 2),
    ("General Purpose Discrete I/O", 7),
    ("Communications Adapter", 12),
    ("Programmable Logic Controller", 14),
    ("Human-Machine Interface", 24),
];
const SERVICES: Names = &[
    ("Get Attributes All", 1),
    ("Set Attributes All", 2),
    ("Get Attribute List", 3),
    ("Set Attribute List", 4),
    ("Reset", 5),
    ("Start", 6),
    ("Stop", 7),
    ("Create", 8),
    ("Delete", 9),
    ("Multiple Service Packet", 10),
    ("Apply Attributes", 13),
    ("Get Attribute Single", 14),
    ("Set Attribute Single", 16),
];
const CLASSES: Names = &[
    ("Identity", 1),
    ("Message Router", 2),
    ("DeviceNet", 3),
    ("Assembly", 4),
    ("Connection", 5),
    ("Connection Manager", 6),
    ("TCP/IP Interface", 0xF5),
    ("Ethernet Link", 0xF6),
];
const CIP_STATUSES: Names = &[
    ("Success", 0),
    ("Connection failure", 1),
    ("Resource unavailable", 2),
    ("Invalid parameter value", 3),
    ("Path segment error", 4),
    ("Path destination unknown", 5),
    ("Partial transfer", 6),
    ("Connection lost", 7),
    ("Service not supported", 8),
];

fn label(names: Names, number: impl Into<u64>) -> Cow<'static, str> {
    let number = number.into();
    name_of(names, number).map_or_else(|| format!("unknown-{number}").into(), Cow::Borrowed)
}

fn numbered(segment: &CipSegment) -> (&'static str, Option<u32>) {
    match *segment {
        CipSegment::Class(number) => ("class", Some(number)),
        CipSegment::Instance(number) => ("instance", Some(number)),
        CipSegment::Member(number) => ("member", Some(number)),
        CipSegment::ConnectionPoint(number) => ("connection_point", Some(number)),
        CipSegment::Attribute(number) => ("attribute", Some(number)),
        CipSegment::Symbol(_) => ("symbol", None),
    }
}

fn services(pdu: &EnipPdu) -> impl Iterator<Item = &CipService> {
    pdu.cip.iter().flat_map(CipService::all)
}

/// A service with its class and each attribute as one number, so that a rule means them in the same service.
fn targets(service: &CipService) -> impl Iterator<Item = u64> {
    let class = u64::from(service.code) << 32 | u64::from(service.class().unwrap_or(0) as u16) << 16;
    let attributes = service.attributes.iter().map(move |&attribute| class | u64::from(attribute as u16));
    attributes.chain(service.attributes.is_empty().then_some(class))
}

/// `cip_service:SERVICE[,CLASS[,ATTRIBUTE]]`.
pub(super) fn expand_service(value: &str) -> Expansion {
    let numbers =
        value.split(',').map(|number| number_named(&[], number)).collect::<Result<Vec<u64>, String>>()?;
    let (mask, wanted): (u64, u64) = match numbers[..] {
        [code @ ..=0x7F] => (0xFF_0000_0000, code << 32),
        [code @ ..=0x7F, class @ ..=0xFFFF] => (0xFF_FFFF_0000, code << 32 | class << 16),
        [code @ ..=0x7F, class @ ..=0xFFFF, attribute @ ..=0xFFFF] => {
            (0xFF_FFFF_FFFF, code << 32 | class << 16 | attribute)
        }
        _ => return Err("it takes a service below 128, and then optionally a class and an attribute".into()),
    };
    Ok(vec![("enip.cip_target", format!("&{mask}={wanted}"))])
}

flowmill_core::fields! {
    EnipExchange as exchange {
        tested: with(pdu in exchange.response.as_ref().or(exchange.request.as_ref())).for_rules() {
            command: number.keywords(&[Name("enip_command"), Name("enip.command")]).names(COMMANDS) = pdu.command,
            status: number.names(STATUSES) = pdu.status,
            protocol_version: number = pdu.protocol_version,
            capabilities: number = pdu.service.as_ref().map(|service| service.0),
            service_name: text = pdu.service.as_ref().map(|service| &service.1),
            cip_target: numbers = services(pdu).flat_map(targets),
            cip_class: numbers = services(pdu).filter_map(CipService::class),
            cip_instance: numbers = services(pdu).filter_map(CipService::instance),
            cip_attribute: numbers = services(pdu).flat_map(|service| service.attributes.iter().copied()),
            cip_status: numbers = services(pdu).filter_map(|service| service.status),
            cip_extendedstatus: numbers = services(pdu).filter_map(|service| service.extended_status),
            listed: with(identity in &pdu.identity) {
                vendor_id: number = identity.vendor,
                device_type: number = identity.device_type,
                product_code: number = identity.product_code,
                revision: number = u16::from_be_bytes(identity.revision),
                identity_status: number = identity.status,
                serial: number = identity.serial_number,
                product_name: text = identity.product_name,
                state: number = identity.state,
            },
        },
        request: group(pdu in &exchange.request).to_server() {
            command: text = label(COMMANDS, pdu.command),
            status: text = label(STATUSES, pdu.status),
            cip: group(service in &pdu.cip) {
                service: text = label(SERVICES, service.code),
                path: list(segment in &service.path) {
                    segment_type: text = numbered(segment).0,
                    value: number = numbered(segment).1,
                    name: text = variant!(segment, CipSegment::Symbol(name) => name),
                },
                class_name: text = service.class().map(|class| label(CLASSES, class)),
                multiple: list(service in &service.carried) {
                    service: text = label(SERVICES, service.code),
                    path: list(segment in &service.path) {
                        segment_type: text = numbered(segment).0,
                        value: number = numbered(segment).1,
                        name: text = variant!(segment, CipSegment::Symbol(name) => name),
                    },
                    class_name: text = service.class().map(|class| label(CLASSES, class)),
                },
            },
        },
        response: group(pdu in &exchange.response).to_client() {
            command: text = label(COMMANDS, pdu.command),
            status: text = label(STATUSES, pdu.status),
            identity: group(identity in &pdu.identity) {
                protocol_version: number = pdu.protocol_version,
                revision: text = format_args!("{}.{}", identity.revision[0], identity.revision[1]),
                vendor_id: text = label(VENDORS, identity.vendor),
                device_type: text = label(DEVICE_TYPES, identity.device_type),
                product_code: number = identity.product_code,
                status: number = identity.status,
                serial: number = identity.serial_number,
                product_name: text = identity.product_name,
                state: number = identity.state,
            },
            list_services: group((capabilities, name) in &pdu.service) {
                protocol_version: number = pdu.protocol_version,
                capabilities: number = *capabilities,
                service_name: text = name,
            },
            cip: group(service in &pdu.cip) {
                service: text = label(SERVICES, service.code),
                status: text = service.status.map(|status| label(CIP_STATUSES, status)),
                status_extended: number = service.extended_status,
                multiple: list(service in &service.carried) {
                    service: text = label(SERVICES, service.code),
                    status: text = service.status.map(|status| label(CIP_STATUSES, status)),
                },
            },
        },
    }

    fn transaction(&self) -> Option<u32> {
        Some(self.transaction)
    }
}
