//! The engine's side of a parser's call: where its messages, counts and announcements go.

use std::collections::VecDeque;

use flowmill_core::internal::{
    Action, Announcement, FlowFlags, MessageInfo, Parent, ParserHost, Part, Request,
};
use flowmill_core::{Body, Direction, FilePiece, Flow, Limit, Message, OpenFile};
use flowmill_packet::{Side, Transport};

use super::carried::Cargo;
use super::expected::Expectations;
use crate::modules::{Chain, FlowCursor, Hook};
use crate::protocol::{Protocol, ProtocolId};

/// So many of a protocol's first messages are compared with its declared fields, and then ever fewer.
const AUDITED: u64 = 64;

/// Bytes that wait to go through identification or a parser again.
pub(super) type Replay = VecDeque<(Side, Vec<u8>)>;

/// What parsers leave for the application layer besides their results.
pub(super) struct ParserRequests {
    pub protocols: Vec<Protocol>,
    pub replay: Replay,
    pub expectations: Expectations,
    pub cargo: Cargo,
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
    /// The id of the flow's next transaction.
    pub transaction: &'a mut u32,
}

impl Host<'_, '_> {
    /// Turns a direction by the protocol's roles into one by the flow's.
    fn on_the_wire(&self, direction: Direction) -> Direction {
        if self.is_reversed { direction.reverse() } else { direction }
    }

    /// Lets go of the packet that a module may have withheld until the end of a body or a file.
    fn release_withheld(&mut self, direction: Direction) {
        let effects = &mut self.chain.services.effects;
        if effects.has_withheld {
            let action = Action::EndBody(self.at.flow.side(direction));
            effects.requests.push(Request { slot: self.at.slot, module: 0, action });
        }
    }

    /// Counts something, and tells the modules if it is one of the parser's anomalies.
    fn note(&mut self, name: &'static str, direction: Direction, info: Option<&MessageInfo>) {
        self.chain.services.effects.counters.add(name, 1);
        let protocol = usize::from(self.protocol);
        if self.requests.protocols[protocol].anomalies.iter().any(|anomaly| anomaly.0 == name) {
            let hook = Hook::Anomaly(name, self.on_the_wire(direction), info);
            self.chain.call(self.chain.subscribers[protocol].anomalies, hook, self.at);
        }
    }

    #[inline]
    fn describe(&self, part: Part, has_body: bool) -> MessageInfo {
        MessageInfo {
            event: self.chain.subscribers[usize::from(self.protocol)].event,
            direction: self.on_the_wire(part.direction),
            role: part.role,
            has_body,
            is_update: false,
            awaits_answer: false,
            transaction: part.transaction.unwrap_or(*self.transaction),
        }
    }
}

impl ParserHost for Host<'_, '_> {
    fn flow(&self) -> &Flow {
        self.at.flow
    }

    fn emit(&mut self, message: &dyn Message, part: Part) {
        let info = self.describe(part, false);
        if part.transaction.is_none() {
            self.new_transaction();
        }
        let subscribers = &mut self.chain.subscribers[usize::from(self.protocol)];
        if self.at.flow.is_inspected() {
            subscribers.transactions += 1;
            if subscribers.transactions <= AUDITED || subscribers.transactions.is_power_of_two() {
                self.chain.audits[usize::from(self.protocol)].check_events(message);
            }
        }
        let audience = subscribers.messages;
        self.chain.call(audience, Hook::Message(&info, message), self.at);
    }

    fn emit_head(&mut self, message: &dyn Message, part: Part, has_body: bool) {
        let audience = self.chain.subscribers[usize::from(self.protocol)].heads;
        self.chain.call(audience, Hook::Head(&self.describe(part, has_body), message), self.at);
    }

    fn wants_updates(&self) -> bool {
        !self.chain.subscribers[usize::from(self.protocol)].updates.is_empty()
    }

    fn emit_update(&mut self, message: &dyn Message, part: Part) {
        let info = MessageInfo { is_update: true, ..self.describe(part, false) };
        let audience = self.chain.subscribers[usize::from(self.protocol)].updates;
        self.chain.call(audience, Hook::Head(&info, message), self.at);
    }

    fn emit_body(&mut self, message: &dyn Message, part: Part, bytes: &[u8], is_partial: bool) {
        let info = self.describe(part, false);
        let mut body = Body::new(message, info.direction, bytes, is_partial);
        body.offset_in_payload = self.at.packet.and_then(|packet| {
            let payload = packet.payload();
            let offset = bytes.as_ptr().addr().checked_sub(payload.as_ptr().addr())?;
            (offset + bytes.len() <= payload.len()).then_some(offset)
        });
        let audience = self.chain.subscribers[usize::from(self.protocol)].bodies;
        self.chain.call(audience, Hook::Body(&info, &body), self.at);
        if body.is_last {
            self.release_withheld(info.direction);
        }
    }

    fn open_file(&mut self, direction: Direction) -> OpenFile {
        let direction = self.on_the_wire(direction);
        self.chain.services.effects.files.open(self.at.flow, direction)
    }

    fn emit_file(&mut self, piece: &FilePiece<'_>, part: Part, awaits_answer: bool) {
        let info = MessageInfo { awaits_answer, ..self.describe(part, false) };
        let audience = self.chain.subscribers[usize::from(self.protocol)].files;
        self.chain.call(audience, Hook::File(&info, piece), self.at);
        if piece.is_last {
            self.release_withheld(info.direction);
        }
    }

    fn recycle_file(&mut self, file: OpenFile) {
        self.chain.services.effects.files.recycle(file);
    }

    fn new_transaction(&mut self) -> u32 {
        let id = *self.transaction;
        *self.transaction = id.wrapping_add(1);
        id
    }

    fn count(&mut self, name: &'static str, direction: Direction, is_limit: bool) {
        self.note(name, direction, None);
        if is_limit {
            let matters = self.chain.subscribers[usize::from(self.protocol)].decide;
            self.chain.services.reach_limit(Limit::Parsers, matters, self.at.flow);
        }
    }

    fn count_for(&mut self, name: &'static str, part: Part) {
        self.note(name, part.direction, Some(&self.describe(part, false)));
    }

    fn pass_on(&mut self, direction: Direction, bytes: &[u8]) {
        if !bytes.is_empty() {
            self.requests.replay.push_back((self.at.flow.side(self.on_the_wire(direction)), bytes.to_vec()));
        }
    }

    fn carry(&mut self, direction: Direction, bytes: &[u8]) {
        self.requests.cargo.push(self.at.flow.side(self.on_the_wire(direction)), bytes);
    }

    fn announcement(&self) -> Announcement {
        self.chain.services.effects.parents.get(&self.at.flow.serial)?.note.clone()
    }

    fn expect_flow(
        &mut self,
        protocol: &'static str,
        (transport, direction, port): (Transport, Direction, u16),
        note: Announcement,
    ) {
        // An announcement that is dropped never arrives, and must not open a way through a firewall.
        if self.at.flow.flags.intersects(FlowFlags::REFUSED) {
            return;
        }
        let opening = (transport, self.on_the_wire(direction), port);
        let protocol = self.requests.protocol_named(protocol).ok_or("related.unknown_protocol");
        if let Err(name) = protocol.and_then(|protocol| {
            self.requests.expectations.add(Parent { flow: self.at.flow.clone(), note }, protocol, opening)
        }) {
            self.count(name, direction, false);
        }
    }
}
