//! Flows that have other addresses and ports on one side of the engine.
//!
//! A translated flow has an alias, which is the key of its packets on that far side. Packets from there get the flow's own
//! ends before they are inspected, and packets for there get the alias's after their verdict.

use std::net::SocketAddr;
use std::sync::Arc;

use flowmill_core::internal::{Alias, DropCause};
use flowmill_flow::Slot;
use flowmill_packet::{
    Decoded, Decoder, Editor, End, FlowKey, Headers, LinkType, QuotedPacket, Side, Transport,
};
use foldhash::HashMap;

use super::worker::Worker;
use crate::ingress::{DecodedPacket, Frames, Redirects, Share, Transit};
use crate::modules::DropScope;

/// The ports below this one are never chosen.
const FIRST_PORT: u64 = 1024;
/// With nine in ten ports taken, this many tries fail less than once in 10^11 flows.
const PORT_TRIES: u64 = 256;

pub(super) struct Translations {
    /// By the hash of its alias, each translated flow.
    slots: HashMap<u64, Slot>,
    /// The flows of which no packet has passed yet, with the module that has asked and the ends by side.
    pending: HashMap<Slot, (u8, [SocketAddr; 2])>,
    /// This pipeline's ports are those that leave its index when divided by the count.
    share: Share,
    redirects: Arc<Redirects>,
    /// A batch whose packets from far sides have been translated.
    pub arrived: Vec<DecodedPacket>,
}

impl Translations {
    pub(super) fn new(share: Share, redirects: Arc<Redirects>) -> Self {
        Self { slots: HashMap::default(), pending: HashMap::default(), share, redirects, arrived: Vec::new() }
    }

    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.slots.is_empty() && self.pending.is_empty()
    }

    /// This pipeline's ports, in an order that only whoever knows `secret` can foresee (RFC 6056).
    fn ports(&self, secret: u64) -> impl Iterator<Item = u16> + use<> {
        let count = self.share.count as u64;
        let index = self.share.index as u64;
        let first = FIRST_PORT.div_ceil(count);
        let choices = (1 << 16) / count - first;
        let stride = (secret >> 32) | 1;
        (0..PORT_TRIES).map(move |attempt| {
            ((first + ((secret & 0xFFFF_FFFF) + attempt * stride) % choices) * count + index) as u16
        })
    }
}

fn set_ends(editor: &mut Editor<'_>, [source, destination]: [SocketAddr; 2]) {
    editor.set_endpoint(End::Source, source);
    editor.set_endpoint(End::Destination, destination);
}

fn ends_of(key: &FlowKey, sender: Side) -> [SocketAddr; 2] {
    [sender, sender.other()].map(|side| key.endpoint(side))
}

impl Worker {
    pub(super) fn alias(&self, slot: Slot) -> Option<&Alias> {
        self.chain.services.effects.aliases.get(slot as usize)?.as_ref()
    }

    /// `is_first` says whether it was asked for with the flow's first packet.
    pub(super) fn prepare_translation(
        &mut self,
        slot: Slot,
        module: u8,
        ends: [SocketAddr; 2],
        is_first: bool,
    ) {
        let flow = &self.table[slot].flow;
        if self.alias(slot).is_some() || !is_first && !flow.has_drops() && !self.holds.has(slot) {
            self.chain.services.effects.counters.add("translate.too_late", 1);
        } else {
            self.translations.pending.insert(slot, (module, ends));
        }
    }

    /// Gives a flow the alias with these `ends`, for the side `far`. It fails with the name of a counter.
    fn begin_translation(
        &mut self,
        slot: Slot,
        mut ends: [SocketAddr; 2],
        far: Side,
    ) -> Result<(), &'static str> {
        let own = self.table[slot].flow.key;
        let own_ends = ends_of(&own, Side::Low);
        if !matches!(own.transport(), Transport::TCP | Transport::UDP) {
            ends = [0, 1].map(|side| SocketAddr::new(ends[side].ip(), own_ends[side].port()));
        }
        if ends == own_ends {
            return Ok(());
        }
        let try_ends = |this: &mut Self, ends: [SocketAddr; 2]| -> Result<bool, &'static str> {
            let (key, low) = own.with_ends(ends).ok_or("translate.other_ip_version")?;
            Ok(this.claim(slot, Alias { key, is_swapped: low == Side::High, far }))
        };
        let Some(open) = (0..2).find(|&side| ends[side].port() == 0 && own_ends[side].port() != 0) else {
            return if try_ends(self, ends)? { Ok(()) } else { Err("translate.conflict") };
        };
        for port in self.translations.ports(self.table.hash(&own)) {
            ends[open].set_port(port);
            if try_ends(self, ends)? {
                return Ok(());
            }
        }
        Err("translate.no_port")
    }

    /// Has the packets with an alias's key reach this flow, unless they are another's. Returns whether they will.
    pub(super) fn claim(&mut self, slot: Slot, alias: Alias) -> bool {
        let hash = self.table.hash(&alias.key);
        let Translations { slots, redirects, share, .. } = &mut self.translations;
        if slots.contains_key(&hash)
            || self.table.find(hash, &alias.key).is_some()
            || !redirects.claim(hash, share.index)
        {
            return false;
        }
        redirects.claim_own(self.table.hash(&self.table[slot].flow.key), share.index);
        slots.insert(hash, slot);
        let aliases = &mut self.chain.services.effects.aliases;
        aliases.resize(aliases.len().max(slot as usize + 1), None);
        aliases[slot as usize] = Some(alias);
        true
    }

    pub(super) fn end_translation(&mut self, slot: Slot) {
        let Translations { slots, pending, redirects, share, .. } = &mut self.translations;
        pending.remove(&slot);
        if let Some(alias) = self.chain.services.effects.aliases.get_mut(slot as usize).and_then(Option::take)
        {
            let hash = self.table.hash(&alias.key);
            slots.remove(&hash);
            redirects.release(hash, self.table.hash(&self.table[slot].flow.key), share.index);
        }
    }

    /// The flow whose alias a packet has, with the side of that flow which has sent it.
    #[inline]
    fn flow_of_alias(&self, hash: u64, headers: &Headers) -> Option<(Slot, Side, &Alias)> {
        let slot = *self.translations.slots.get(&hash)?;
        let alias = self.alias(slot).filter(|alias| alias.key == headers.key)?;
        Some((slot, alias.side(headers.sender), alias))
    }

    /// If a packet comes from the far side of a translated flow, or is an error about a packet for there, gives it the
    /// flow's own ends. Returns whether it has.
    pub(super) fn translate_arrival(
        &self,
        packet: &mut DecodedPacket,
        frames: &mut (impl Frames + ?Sized),
    ) -> bool {
        let Some(frame) = frames.in_transit(packet) else { return false };
        let headers = packet.headers;
        let quoted = QuotedPacket::of(frame.bytes, &headers);
        let found = match &quoted {
            Some(quoted) => self.flow_of_alias(self.table.hash(&quoted.headers.key), &quoted.headers),
            None => self.flow_of_alias(packet.hash, &headers),
        };
        let Some((slot, sender, _)) =
            found.filter(|(_, sender, alias)| (*sender == alias.far) == quoted.is_none())
        else {
            return false;
        };
        let own = self.table[slot].flow.key;
        let mut editor = Editor::new(packet.link, frame.bytes, &headers);
        *frame.is_changed = true;
        (packet.headers.key, packet.headers.sender) = match quoted {
            None => {
                set_ends(&mut editor, ends_of(&own, sender));
                (own, sender)
            }
            Some(quoted) => {
                quoted.translate(&mut editor, ends_of(&own, sender));
                let mut ends = ends_of(&headers.key, headers.sender);
                ends[0].set_ip(editor.endpoint(End::Source).ip());
                ends[1].set_ip(editor.endpoint(End::Destination).ip());
                headers.key.with_ends(ends).unwrap_or((headers.key, headers.sender))
            }
        };
        packet.hash = self.table.hash(&packet.headers.key);
        true
    }

    /// Translates a packet that has passed, if it is for a far side. A flow that cannot be translated is refused.
    #[inline(never)]
    pub(super) fn translate_departure(&mut self, packet: &DecodedPacket, slot: Slot, frame: Transit<'_>) {
        if self.translate_error(packet.link, frame.bytes, &packet.headers) {
            *frame.is_changed = true;
            return;
        }
        if !self.translations.pending.is_empty()
            && let Some((module, ends)) = self.translations.pending.remove(&slot)
            && let Err(counter) = self.begin_translation(slot, ends, packet.headers.sender.other())
        {
            // A later packet may find the ends free.
            self.translations.pending.insert(slot, (module, ends));
            self.chain.services.effects.counters.add(counter, 1);
            self.chain.services.refuse(
                &mut self.table[slot].flow,
                DropScope::Packet,
                DropCause::Module(module),
            );
        }
        if let Some(alias) = self.alias(slot).filter(|alias| alias.far != packet.headers.sender) {
            set_ends(
                &mut Editor::new(packet.link, frame.bytes, &packet.headers),
                alias.ends(packet.headers.sender),
            );
            *frame.is_changed = true;
        }
    }

    /// Returns whether a frame is an ICMP error about a translated flow. If it is for the far side, it is translated.
    fn translate_error(&self, link: LinkType, frame: &mut [u8], headers: &Headers) -> bool {
        let Some(quoted) = QuotedPacket::of(frame, headers) else { return false };
        let Headers { key, sender, .. } = quoted.headers;
        let Some(alias) = self.table.find(self.table.hash(&key), &key).and_then(|slot| self.alias(slot))
        else {
            return false;
        };
        if sender == alias.far {
            quoted.translate(&mut Editor::new(link, frame, headers), alias.ends(sender));
        }
        true
    }

    /// Translates a frame of the engine's own that goes to the side `to` of a flow.
    pub(super) fn translate_own(&self, slot: Slot, to: Side, link: LinkType, frame: &mut [u8]) {
        if let Some(alias) = self.alias(slot).filter(|alias| alias.far == to)
            && let Decoded::Packet(headers) = Decoder::default().decode(link, frame)
        {
            let mut editor = Editor::new(link, frame, &headers);
            match QuotedPacket::of(editor.frame(), &headers) {
                Some(quoted) => quoted.translate(&mut editor, alias.ends(to)),
                None => set_ends(&mut editor, alias.ends(to.other())),
            }
        }
    }
}
