//! MQTT 3.1, 3.1.1 and 5.

mod fields;
mod message;
mod probe;

use flowmill_core::{Direction, Field, Parse, Parser, Probe, Sample, Shorthand, Signature, Yields};

use crate::common::framing::{Framed, Framer, Resync};
use crate::common::pending::Pending;
use crate::common::wire::Reader;
use crate::detect::{require, settle};
use message::{
    CONNACK, CONNECT, PUBACK, PUBCOMP, PUBLISH, PUBREC, PUBREL, SUBACK, SUBSCRIBE, UNSUBACK, UNSUBSCRIBE,
    variable,
};
pub use message::{MqttExchange, MqttLogin, MqttPacket};

/// The key of the login among the exchanges. Those of the others are their ids, with a bit for the end that began them.
const LOGIN: u64 = u64::MAX;

/// The MQTT parser.
#[derive(Default)]
pub struct Mqtt;

/// What the MQTT parser keeps for a flow.
#[derive(Default)]
pub struct MqttState {
    framers: [Framer; 2],
    exchanges: Pending<MqttExchange>,
    version: Option<u8>,
}

impl MqttState {
    fn take_packet(&mut self, packet: MqttPacket, cx: &mut Parse<'_, Mqtt>) {
        let kind = packet.kind;
        let begins = matches!(kind, CONNECT | PUBLISH | SUBSCRIBE | UNSUBSCRIBE);
        let beginner = if begins || kind == PUBREL { cx.direction() } else { cx.direction().reverse() };
        let key = match kind {
            CONNECT | CONNACK => Some(LOGIN),
            _ => packet.id.map(|id| u64::from(id) << 1 | beginner as u64),
        };
        let earlier = key.filter(|_| !begins).and_then(|key| self.exchanges.take(key));
        let mut exchange = earlier
            .unwrap_or_else(|| MqttExchange { packets: Vec::new(), transaction: cx.new_transaction() });
        let mut head = MqttExchange { packets: vec![packet], transaction: exchange.transaction };
        // The answer to a subscription names no topics, so rules see those of its request with it.
        if kind == SUBACK {
            head.packets.splice(..0, exchange.packet(SUBSCRIBE).cloned());
        }
        cx.emit_head(&head);
        exchange.packets.retain(|earlier| earlier.kind != kind);
        exchange.packets.extend(head.packets.pop());
        match key.filter(|_| !matches!(kind, CONNACK | PUBACK | PUBCOMP | SUBACK | UNSUBACK)) {
            Some(key) => {
                cx.grew(exchange.memory() as isize);
                self.exchanges.wait(key, exchange, cx);
            }
            None => cx.emit(&exchange),
        }
    }
}

impl Framed<Mqtt> for MqttState {
    const MOST: usize = 1 << 20;
    const TOO_LONG: Option<&'static str> = Some("mqtt.too_long");
    const MALFORMED: &'static str = "mqtt.malformed";
    const RESYNC: Resync = Resync::AtSegments;

    fn framers(&mut self) -> &mut [Framer; 2] {
        &mut self.framers
    }

    fn length(&self, bytes: &[u8], _: Direction) -> Result<usize, Probe> {
        let mut reader = Reader(bytes);
        require(reader.u8()? >> 4 != 0)?;
        Ok(variable(&mut reader)? + bytes.len() - reader.0.len())
    }

    /// The flags of each type are fixed, and a topic is text.
    fn is_start(&self, bytes: &[u8], _: Direction) -> Result<(), Probe> {
        let mut reader = Reader(bytes);
        let first = reader.u8()?;
        let len = variable(&mut reader)?;
        match (first >> 4, first & 0x0F) {
            (PUBLISH, _) => {
                let topic_len = reader.len(2)?;
                require((1..=256).contains(&topic_len) && topic_len + 2 <= len)?;
                require(reader.take(topic_len)?.iter().all(|&byte| byte >= b' '))
            }
            (SUBSCRIBE | UNSUBSCRIBE, 2) | (CONNECT, 0) => require((5..4096).contains(&len)),
            (PUBREL, 2) | (CONNACK | PUBACK | PUBREC | PUBCOMP | SUBACK | UNSUBACK, 0) => {
                require((2..64).contains(&len))
            }
            (12.., 0) => require(len <= 2),
            _ => Err(Probe::No),
        }
    }

    fn take(&mut self, pdu: &[u8], cx: &mut Parse<'_, Mqtt>) {
        // Where the login was missed, only version 5 has more than two bytes in the answer to it.
        if self.version.is_none() && pdu[0] >> 4 == CONNACK && pdu.len() > 4 {
            self.version = Some(5);
        }
        match MqttPacket::parse(pdu, self.version.unwrap_or(4)) {
            Ok(packet) => {
                self.version = if packet.kind == CONNECT { Some(packet.version) } else { self.version };
                self.take_packet(packet, cx);
            }
            Err(_) => cx.count_limit(Self::MALFORMED),
        }
    }

    fn take_start(&mut self, start: &[u8], _: usize, cx: &mut Parse<'_, Mqtt>) {
        if start[0] >> 4 == PUBLISH
            && let Ok(packet) = MqttPacket::parse(start, self.version.unwrap_or(4))
        {
            self.take_packet(packet, cx);
        }
    }
}

#[doc(hidden)]
impl Parser for Mqtt {
    const PROTOCOL: &'static str = "mqtt";
    const FIELDS: &'static [Field] = MqttExchange::FIELDS;
    const SHORTHANDS: &'static [Shorthand] = fields::SHORTHANDS;
    const ANOMALIES: &'static [(&'static str, &'static [&'static str])] =
        &[("mqtt.malformed", &["mqtt.malformed_traffic"]), ("mqtt.too_long", &[])];
    const YIELDS: Yields = Yields::Heads;
    type Message = MqttExchange;
    type State = MqttState;

    fn signatures(&self) -> Vec<Signature> {
        probe::signatures()
    }

    fn probe(&self, sample: &Sample<'_>) -> Probe {
        settle(probe::judge(sample))
    }

    fn parse(&mut self, state: &mut MqttState, bytes: &[u8], cx: &mut Parse<'_, Self>) {
        state.read(bytes, cx);
    }

    fn unfinished(&mut self, state: &mut MqttState, bytes: &[u8], _: bool, cx: &mut Parse<'_, Self>) {
        state.read_unfinished(bytes, cx);
    }

    fn gap(&mut self, state: &mut MqttState, len: Option<u64>, cx: &mut Parse<'_, Self>) {
        state.pass_gap(len, cx);
    }

    fn finish(&mut self, state: &mut MqttState, cx: &mut Parse<'_, Self>) {
        state.exchanges.emit_all(cx);
    }

    fn memory(&self, state: &MqttState) -> usize {
        state.exchanges.memory(MqttExchange::memory)
    }
}
