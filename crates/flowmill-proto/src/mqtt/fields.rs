//! What events, filters and rules see of an MQTT exchange. The numbers are the ids of properties (MQTT 5, 2.2.2.2).

use flowmill_core::Keyword::Name;
use flowmill_core::Shorthand;

use super::MqttExchange;
use super::message::{
    AUTH, CONNACK, CONNECT, DISCONNECT, PINGREQ, PINGRESP, PUBACK, PUBCOMP, PUBLISH, PUBREC, PUBREL, SUBACK,
    SUBSCRIBE, UNSUBACK, UNSUBSCRIBE,
};
use crate::common::names::{Names, all_bits};

const KINDS: Names = &[
    ("CONNECT", 1),
    ("CONNACK", 2),
    ("PUBLISH", 3),
    ("PUBACK", 4),
    ("PUBREC", 5),
    ("PUBREL", 6),
    ("PUBCOMP", 7),
    ("SUBSCRIBE", 8),
    ("SUBACK", 9),
    ("UNSUBSCRIBE", 10),
    ("UNSUBACK", 11),
    ("PINGREQ", 12),
    ("PINGRESP", 13),
    ("DISCONNECT", 14),
    ("AUTH", 15),
];
const FLAGS: Names = &[("retain", 1), ("dup", 8)];
const LOGIN_FLAGS: Names =
    &[("clean_session", 0x02), ("will", 0x04), ("will_retain", 0x20), ("password", 0x40), ("username", 0x80)];
const ANSWERS: Names = &[("no", 0), ("false", 0), ("yes", 1), ("true", 1)];

pub(super) const SHORTHANDS: &[Shorthand] = &[
    ("mqtt.flags", |list| all_bits("mqtt.flag_bits", FLAGS, list)),
    ("mqtt.connect.flags", |list| all_bits("mqtt.connect.flag_bits", LOGIN_FLAGS, list)),
];

/// Gives each type of packet a group with what all have, its own fields, and its own properties.
macro_rules! groups {
    ($packet:ident, $properties:ident: $($name:ident = $kind:ident { $($own:tt)* } { $($own_properties:tt)* })*) => {
        flowmill_core::fields! {
            MqttExchange as exchange {
                latest: with(latest in exchange.packets.last()).for_rules() {
                    type: number.names(KINDS) = latest.kind,
                    flag_bits: number = latest.flags,
                    qos: number = latest.qos(),
                    protocol_version: number = latest.version,
                    reason_code: numbers.keywords(&[Name("mqtt.reason_code"), Name("mqtt.connack.return_code")]) = &latest.codes,
                },
                $($name: group($packet in exchange.packet($kind)) {
                    qos: number.keywords(&[]) = $packet.qos(),
                    retain: flag.keywords(&[]) = $packet.flags & 1 != 0,
                    dup: flag.keywords(&[]) = $packet.flags & 8 != 0,
                    $($own)*
                    properties: group($properties in Some(&$packet.properties).filter(|all| !all.0.is_empty())).keywords(&[]) {
                        $($own_properties)*
                        user_properties: list((key, value) in $properties.pairs()) { key: text = key, value: text = value },
                    },
                },)*
            }

            fn transaction(&self) -> Option<u32> {
                Some(self.transaction)
            }
        }
    };
}

groups! { packet, properties:
    connect = CONNECT {
        protocol_version: number = packet.version,
        login: with(login in &packet.login).to_server() {
            protocol_string: text = login.protocol,
            client_id: text.keywords(&[Name("mqtt.connect.clientid"), Name("mqtt.connect.client_id")]) = login.client_id,
            flag_bits: number.for_rules() = login.flags,
            flags: group(flags in [login.flags]) {
                username: flag = flags & 0x80 != 0,
                password: flag = flags & 0x40 != 0,
                will_retain: flag = flags & 0x20 != 0,
                will: flag = flags & 0x04 != 0,
                clean_session: flag = flags & 0x02 != 0,
            },
            username: text = login.username,
            password: password = login.password,
            will: group((topic, message, properties) in &login.will) {
                topic: text.keywords(&[Name("mqtt.connect.willtopic")]) = topic,
                message: text.keywords(&[Name("mqtt.connect.willmessage")]) = message,
                properties: group(_ in properties.0.first()).keywords(&[]) {
                    will_delay_interval: number = properties.number(24),
                    payload_format_indicator: number = properties.number(1),
                    message_expiry_interval: number = properties.number(2),
                    content_type: text = properties.text(3),
                    response_topic: text = properties.text(8),
                    correlation_data: text = properties.text(9),
                    user_properties: list((key, value) in properties.pairs()) { key: text = key, value: text = value },
                },
            },
        },
    } {
        session_expiry_interval: number = properties.number(17),
        receive_maximum: number = properties.number(33),
        maximum_packet_size: number = properties.number(39),
        topic_alias_maximum: number = properties.number(34),
        authentication_method: text = properties.text(21),
        authentication_data: password = properties.text(22),
    }
    connack = CONNACK {
        session_present: flag.keywords(&[]) = packet.has_session,
        has_session: number.for_rules().keywords(&[Name("mqtt.connack.session_present")]).names(ANSWERS) = packet.has_session,
        return_code: number.keywords(&[]) = packet.codes.first(),
    } {
        session_expiry_interval: number = properties.number(17),
        assigned_client_identifier: text = properties.text(18),
        server_keep_alive: number = properties.number(19),
        reason_string: text = properties.text(31),
        receive_maximum: number = properties.number(33),
        topic_alias_maximum: number = properties.number(34),
        maximum_qos: number = properties.number(36),
        maximum_packet_size: number = properties.number(39),
    }
    publish = PUBLISH {
        topic: text = packet.topics.first().map(|topic| &topic.0),
        message_id: number = packet.id,
        message: text = packet.message,
    } {
        payload_format_indicator: number = properties.number(1),
        message_expiry_interval: number = properties.number(2),
        content_type: text = properties.text(3),
        response_topic: text = properties.text(8),
        correlation_data: text = properties.text(9),
        subscription_identifier: number = properties.number(11),
        topic_alias: number = properties.number(35),
    }
    puback = PUBACK { message_id: number = packet.id, reason_code: number = packet.codes.first(), } {}
    pubrec = PUBREC { message_id: number = packet.id, reason_code: number = packet.codes.first(), } {}
    pubrel = PUBREL { message_id: number = packet.id, reason_code: number = packet.codes.first(), } {}
    pubcomp = PUBCOMP { message_id: number = packet.id, reason_code: number = packet.codes.first(), } {}
    subscribe = SUBSCRIBE {
        message_id: number = packet.id,
        topics: list((topic, qos) in &packet.topics) {
            topic: text.keywords(&[Name("mqtt.subscribe.topic")]) = topic,
            qos: number = qos,
        },
    } {
        subscription_identifier: number = properties.number(11),
    }
    suback = SUBACK { message_id: number = packet.id, qos_granted: numbers = &packet.codes, } {}
    unsubscribe = UNSUBSCRIBE {
        message_id: number = packet.id,
        topics: texts.keywords(&[Name("mqtt.unsubscribe.topic")]) = packet.topics.iter().map(|topic| &topic.0),
    } {}
    unsuback = UNSUBACK { message_id: number = packet.id, reason_codes: numbers = &packet.codes, } {}
    pingreq = PINGREQ {} {}
    pingresp = PINGRESP {} {}
    disconnect = DISCONNECT { reason_code: number = packet.codes.first(), } {
        session_expiry_interval: number = properties.number(17),
        reason_string: text = properties.text(31),
    }
    auth = AUTH { reason_code: number = packet.codes.first(), } {
        authentication_method: text = properties.text(21),
        authentication_data: password = properties.text(22),
    }
}
