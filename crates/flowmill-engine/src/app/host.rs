//! The engine's side of a parser's call: where its messages, counts and announcements go.

use std::collections::VecDeque;

use flowmill_core::internal::{FlowFlags, ParserHost};
use flowmill_core::staged::Preview;
use flowmill_core::{Body, Direction, Flow, Limit, Message};
use flowmill_packet::{Side, Transport};

use super::expected::Expectations;
use crate::modules::{Chain, FlowCursor, Hook};
use crate::protocol::{Protocol, ProtocolId};

/// Bytes that wait to go through identification or a parser again.
pub(super) type Replay = VecDeque<(Side, Vec<u8>)>;

/// What parsers leave for the application layer besides their results.
pub(super) struct ParserRequests {
    pub protocols: Vec<Protocol>,
    pub replay: Replay,
    pub expectations: Expectations,
}

impl ParserRequests {
    pub(super) fn protocol_named(&self, name: &str) -> Option<ProtocolId> {
        self.protocols.iter().position(|protocol| protocol.name == name).map(|index| index as ProtocolId)
    }
}

pub(super) struct Host<'a, 'b> {
    pub at: &'a mut FlowCursor<'b>,
    pub chain: &'a mut Chain,
    pub requests: &'a mut ParserRequests,
    pub protocol: ProtocolId,
    /// Whether the protocol's client is the flow's server.
    pub is_reversed: bool,
}

impl Host<'_, '_> {
    /// Turns a direction by the protocol's roles into one by the flow's.
    fn on_the_wire(&self, direction: Direction) -> Direction {
        if self.is_reversed { direction.reverse() } else { direction }
    }
}

impl ParserHost for Host<'_, '_> {
    fn flow(&self) -> &Flow {
        self.at.flow
    }

    fn emit(&mut self, message: &dyn Message) {
        let subscribers = &mut self.chain.subscribers[usize::from(self.protocol)];
        subscribers.transactions += u64::from(self.at.flow.is_inspected());
        let audience = subscribers.messages;
        let hook = Hook::Message(subscribers.event, message);
        self.chain.call(audience, hook, self.at);
    }

    fn emit_head(&mut self, message: &dyn Message, role: Direction, has_body: bool) {
        let preview = Preview { message, direction: self.on_the_wire(role), role, has_body };
        let subscribers = &self.chain.subscribers[usize::from(self.protocol)];
        self.chain.call(subscribers.heads, Hook::Head(subscribers.event, &preview), self.at);
    }

    fn emit_body(&mut self, message: &dyn Message, direction: Direction, bytes: &[u8], is_partial: bool) {
        let body = Body::new(message, self.on_the_wire(direction), bytes, is_partial);
        let subscribers = &self.chain.subscribers[usize::from(self.protocol)];
        self.chain.call(subscribers.bodies, Hook::Body(subscribers.event, &body), self.at);
    }

    fn count(&mut self, name: &'static str, is_limit: bool) {
        self.chain.services.effects.counters.add(name, 1);
        if is_limit {
            let matters = self.chain.subscribers[usize::from(self.protocol)].decide;
            self.chain.services.reach_limit(Limit::Parsers, matters, self.at.flow);
        }
    }

    fn pass_on(&mut self, direction: Direction, bytes: &[u8]) {
        if !bytes.is_empty() {
            self.requests.replay.push_back((self.at.flow.side(self.on_the_wire(direction)), bytes.to_vec()));
        }
    }

    fn expect_flow(&mut self, protocol: &'static str, transport: Transport, direction: Direction, port: u16) {
        // An announcement that is dropped never arrives, and must not open a way through a firewall.
        if self.at.flow.flags.intersects(FlowFlags::REFUSED) {
            return;
        }
        let opening = (transport, self.on_the_wire(direction), port);
        let protocol = self.requests.protocol_named(protocol).ok_or("related.unknown_protocol");
        if let Err(name) =
            protocol.and_then(|protocol| self.requests.expectations.add(self.at.flow, protocol, opening))
        {
            self.count(name, false);
        }
    }
}
