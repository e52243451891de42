//! Where a flow's payload goes: to identification, the modules, the matcher and the parser, in that order.

use flowmill_core::internal::FlowFlags;
use flowmill_core::{Data, Gap, Packet};
use flowmill_flow::tcp::{Connection, Sink};
use flowmill_packet::Side;

use crate::app::{AppCursor, AppLayer, may_start_proxy_header, strip_proxy_header};
use crate::modules::{Audience, Hook, Payload};

/// It takes what reassembly delivers of one flow, during one step.
pub(super) struct Inspector<'a> {
    pub cursor: AppCursor<'a>,
    pub layer: &'a mut AppLayer,
}

impl Inspector<'_> {
    #[inline(always)]
    fn call(&mut self, audience: Audience, hook: Hook<'_>) {
        self.cursor.chain.call(audience, hook, &mut self.cursor.at);
    }

    /// Starts a flow with its first packet.
    #[inline(always)]
    pub(super) fn start_flow(&mut self, packet: Packet<'_>) {
        let AppCursor { at, app, chain } = &mut self.cursor;
        let mut cursor = AppCursor { at: at.showing(packet), app, chain };
        self.layer.start_flow(&mut cursor);
        self.cursor.at.last_module = cursor.at.last_module;
    }

    /// Whether the flow must be read because a module wants the related flows that it may announce.
    #[inline(always)]
    pub(super) fn may_announce_flows(&self) -> bool {
        self.cursor.chain.relates
            && !self.cursor.app.is_done()
            && self.layer.may_announce(self.cursor.at.flow)
    }

    /// Notes how far the connection has come, before the modules are told of its end or of an update.
    #[inline]
    pub(super) fn note_connection(&mut self, tcp: &Connection) {
        let flags = self.cursor.at.flow.flags;
        let progress = &mut self.cursor.chain.services.effects.progress;
        let sides = [Side::Low, Side::High];
        progress.has_gap = sides.map(|side| flags.contains(FlowFlags::partial(side)));
        progress.is_fin_acknowledged = sides.map(|side| tcp.is_fin_acknowledged(side));
        progress.is_reset = tcp.is_reset();
    }

    /// The same for its parser.
    #[inline]
    pub(super) fn note_transactions(&mut self) {
        self.cursor.chain.services.effects.progress.transactions = self.cursor.app.transactions();
    }

    #[inline(always)]
    pub(super) fn end_step(&mut self) {
        self.cursor.chain.end_step(&mut self.cursor.at, self.cursor.app.is_between_messages());
    }

    #[inline(always)]
    pub(super) fn push_to_matcher(&mut self, sender: Side, offset: u64, payload: Payload<'_>) {
        let AppCursor { at, app, chain } = &mut self.cursor;
        if let Some(matching) = &mut chain.services.matching
            && at.flow.is_inspected()
            && matching.push(at, sender, offset, payload)
        {
            app.match_epoch = matching.epoch;
        }
    }

    #[inline(always)]
    fn payload(&mut self, sender: Side, offset: u64, bytes: &[u8], is_datagram: bool) {
        if offset == 0 && may_start_proxy_header(bytes) || self.cursor.app.is_in_proxy_header(sender) {
            self.payload_with_proxy_header(sender, offset, bytes, is_datagram);
        } else {
            self.deliver(sender, offset, bytes, Some(bytes), is_datagram);
        }
    }

    #[cold]
    #[inline(never)]
    fn payload_with_proxy_header(&mut self, sender: Side, offset: u64, bytes: &[u8], is_datagram: bool) {
        let content = match is_datagram {
            true => strip_proxy_header(bytes).into(),
            false => self.layer.behind_proxy_header(&mut self.cursor, sender, bytes),
        };
        self.deliver(
            sender,
            offset,
            bytes,
            Some(&*content).filter(|content| !content.is_empty()),
            is_datagram,
        );
    }

    /// Modules and the matcher get `bytes`. Identification and the parser get the application's `content` in them.
    #[inline(always)]
    fn deliver(
        &mut self,
        sender: Side,
        offset: u64,
        bytes: &[u8],
        content: Option<&[u8]>,
        is_datagram: bool,
    ) {
        let mut identified: Option<&[u8]> = None;
        if let Some(content) = content {
            if is_datagram && self.cursor.chain.identifies {
                self.layer.reconsider(&mut self.cursor, sender, content);
            } else if offset == 0 && !is_datagram && !self.cursor.chain.mismatches.is_empty() {
                self.layer.compare_opening(&mut self.cursor, sender, content);
            }
            if self.cursor.app.is_undecided() && (self.cursor.chain.identifies || self.may_announce_flows()) {
                identified = self.layer.identify(&mut self.cursor, sender, content);
            }
            if let Some(classifier) = &mut self.layer.classifier {
                classifier.add(self.cursor.at.flow, self.cursor.at.slot, content);
            }
        }
        self.cursor.at.flow.flags |= FlowFlags::HAS_PAYLOAD;
        let is_whole_payload = self.cursor.chain.reads_payload()
            && self.cursor.at.packet.is_some_and(|packet| std::ptr::eq(packet.payload(), bytes));
        let data = Data::new(self.cursor.at.flow.direction(sender), offset, bytes, is_whole_payload);
        if is_datagram {
            self.call(self.cursor.chain.datagrams, Hook::Datagram(&data));
            self.push_to_matcher(sender, offset, Payload::Datagram(bytes));
        } else {
            self.call(self.cursor.chain.streams, Hook::Stream(&data));
            self.push_to_matcher(sender, offset, Payload::Stream(bytes));
        }
        match (identified, content) {
            (Some(rest), _) => self.layer.start_parsing(&mut self.cursor, sender, rest),
            (None, Some(content)) if self.cursor.app.has_parser() => {
                self.layer.parse(&mut self.cursor, sender, content)
            }
            (None, _) => {}
        }
    }

    #[inline]
    pub(super) fn datagram(&mut self, sender: Side, bytes: &[u8]) {
        self.payload(sender, 0, bytes, true);
    }
}

impl Sink for Inspector<'_> {
    #[inline(always)]
    fn data(&mut self, sender: Side, offset: u64, bytes: &[u8]) {
        self.payload(sender, offset, bytes, false);
    }

    fn gap(&mut self, sender: Side, offset: u64, len: u64) {
        self.cursor.at.flow.flags |= FlowFlags::partial(sender);
        let gap = Gap::new(self.cursor.at.flow.direction(sender), offset, len);
        self.call(self.cursor.chain.streams, Hook::Gap(&gap));
        self.push_to_matcher(sender, offset + len, Payload::Gap);
        self.layer.gap(&mut self.cursor, sender, Some(len));
    }

    #[inline]
    fn end(&mut self, sender: Side, offset: u64) {
        self.call(self.cursor.chain.streams, Hook::StreamEnd(self.cursor.at.flow.direction(sender)));
        self.push_to_matcher(sender, offset, Payload::End);
        self.layer.end_stream(&mut self.cursor, sender);
    }
}
