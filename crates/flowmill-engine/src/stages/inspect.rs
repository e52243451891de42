//! Where a flow's payload goes: to identification, the modules, the matcher and the parser, in that order.

use flowmill_flow::tcp::Sink;
use flowmill_packet::Side;

use super::app::{AppLayer, Subject};
use super::chain::Audience;
use super::front::Job;
use super::link::Event;
use super::matching::{Origin, Piece};
use super::output::Key;
use super::proxy_header;
use crate::api::flow::mark;
use crate::{Data, Gap};

pub(super) struct Inspector<'a> {
    pub subject: Subject<'a>,
    pub layer: &'a mut AppLayer,
    pub key: Key,
}

impl Inspector<'_> {
    #[inline(always)]
    pub(super) fn call(&mut self, audience: Audience, event: Event<'_>) {
        self.subject.chain.call(audience, event, self.subject.flow, self.subject.slot);
    }

    /// Shows the scanning modules the packet of this step.
    #[inline(always)]
    pub(super) fn end_packet(&mut self, job: &Job, frame: &[u8]) {
        if !self.subject.chain.packet_ends.is_empty() {
            self.call(
                self.subject.chain.packet_ends,
                Event::PacketEnd(&job.packet(self.subject.flow, frame)),
            );
        }
    }

    /// Makes a record of what the modules have written, and closes what they gave the matcher.
    #[inline(always)]
    pub(super) fn end_step(&mut self) {
        let Subject { flow, app, slot, chain } = &mut self.subject;
        chain.shared.output.cut(self.key);
        if let Some(matching) = &mut chain.shared.matching
            && matching.end_step(flow, *slot, chain.shared.time, self.key)
        {
            app.match_epoch = matching.epoch;
        }
        chain.shared.check_rules_limit(flow);
    }

    #[inline(always)]
    pub(super) fn push_to_matcher(&mut self, sender: Side, offset: u64, piece: Piece<'_>) {
        let Subject { flow, app, slot, chain } = &mut self.subject;
        if let Some(matching) = &mut chain.shared.matching
            && flow.is_inspected()
        {
            let (time, last_link) = (chain.shared.time, chain.last_link);
            if matching.push(
                flow,
                &Origin { slot: *slot, sender, offset, time, key: self.key, last_link },
                piece,
            ) {
                app.match_epoch = matching.epoch;
            }
        }
    }

    #[inline(always)]
    fn payload(&mut self, sender: Side, offset: u64, bytes: &[u8], is_datagram: bool) {
        if offset == 0 && proxy_header::may_start(bytes)
            || self.subject.app.history.is_in_proxy_header(sender)
        {
            self.payload_with_proxy_header(sender, offset, bytes, is_datagram);
        } else {
            self.deliver(sender, offset, bytes, Some(bytes), is_datagram);
        }
    }

    #[cold]
    #[inline(never)]
    fn payload_with_proxy_header(&mut self, sender: Side, offset: u64, bytes: &[u8], is_datagram: bool) {
        let content = match is_datagram {
            true => proxy_header::strip_from_datagram(bytes).into(),
            false => self.layer.behind_proxy_header(&mut self.subject, sender, bytes),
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
        let mut identified = None;
        if let Some(content) = content {
            if self.subject.app.is_undecided() && self.subject.chain.identifies {
                identified = self.layer.identify(&mut self.subject, sender, content);
            }
            if let Some(classifier) = &mut self.layer.classifier {
                classifier.add(self.subject.flow, self.subject.slot, content);
            }
        }
        self.subject.flow.marks |= mark::HAS_PAYLOAD;
        let data = Data { direction: self.subject.flow.direction(sender), offset, bytes };
        if is_datagram {
            self.call(self.subject.chain.datagrams, Event::Datagram(&data));
            self.push_to_matcher(sender, offset, Piece::Datagram(bytes));
        } else {
            self.call(self.subject.chain.streams, Event::Stream(&data));
            self.push_to_matcher(sender, offset, Piece::Stream(bytes));
        }
        match (identified, content) {
            (Some(rest), _) => self.layer.begin(&mut self.subject, sender, rest),
            (None, Some(content)) if self.subject.app.is_parsing() => {
                self.layer.parse(&mut self.subject, sender, content)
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
        self.subject.flow.set_partial(sender);
        let gap = Gap { direction: self.subject.flow.direction(sender), offset, len };
        self.call(self.subject.chain.streams, Event::Gap(&gap));
        self.push_to_matcher(sender, offset + len, Piece::Gap);
        self.layer.gap(&mut self.subject, sender, len);
    }

    #[inline]
    fn end(&mut self, sender: Side, offset: u64) {
        self.call(self.subject.chain.streams, Event::StreamEnd(self.subject.flow.direction(sender)));
        self.push_to_matcher(sender, offset, Piece::End);
        self.layer.end_stream(&mut self.subject, sender);
    }
}
