//! The first stage: handing the matcher what rules may look at.
//!
//! Each piece of a stream or body is scanned behind the last bytes of the one before. So a pattern is
//! found across a cut, the matcher keeps nothing for a flow, and a stream can change its group.

use std::collections::VecDeque;
use std::ops::Range;

use flowmill_core::staged::{Preview, Scanner};
use flowmill_core::{Body, Context, Data, Direction, Packet};
use flowmill_packet::Transport;

use super::Ids;
use crate::buffer::Buffer;
use crate::condition::PacketHeaders;
use crate::extract::Extractor;
use crate::groups::{GroupId, Index, LONGEST, RuleId};
use crate::rule::Route;
use crate::transform::Transformer;

/// How far into an unidentified stream the patterns of all protocols are looked for.
const UNDECIDED_BYTES: u64 = 1024;
/// The most bytes of bodies that are scanned for one packet, which only decompression can reach.
const MAX_STEP_BODY: usize = 64 << 20;

/// What one input of the matcher is.
#[derive(Clone, Copy)]
pub(super) enum Part {
    Stream(Piece),
    /// A stream has a gap, or has ended.
    Break(Direction),
    /// A buffer of the message that follows, after the group's transforms.
    Field(GroupId),
    /// All of a message's buffers, packed.
    Message {
        direction: Direction,
        role: Direction,
        has_body: bool,
    },
    /// A piece of a body. If it is `within` the latest piece of the stream, it has no bytes of its own.
    Body {
        direction: Direction,
        role: Direction,
        overlap: u8,
        within: Option<(u32, u32)>,
    },
    BodyEnd(Direction),
    /// The payload of the packet that follows, unless that was a piece of a stream.
    Payload,
    /// The packet's headers, which come last in a step.
    Packet(PacketPart),
}

#[derive(Clone, Copy)]
pub(super) struct Piece {
    pub direction: Direction,
    pub group: GroupId,
    pub offset: u64,
    /// The bytes before it that were scanned again.
    pub overlap: u8,
}

#[derive(Clone, Copy)]
pub(super) struct PacketPart {
    pub direction: Direction,
    pub group: GroupId,
    pub ip_len: u32,
    pub payload_len: u32,
    pub was_fragmented: bool,
    /// The offset of the piece of its stream that is its payload.
    pub piece: Option<u64>,
    /// Whether it is the first in its direction, and the first since the protocol is known.
    pub is_first: [bool; 2],
}

/// The last bytes of a stream or body, at the end of the array.
#[derive(Clone, Copy, Default)]
struct Tail {
    bytes: [u8; LONGEST - 1],
    len: u8,
}

impl Tail {
    #[inline]
    fn as_slice(&self) -> &[u8] {
        &self.bytes[self.bytes.len() - usize::from(self.len)..]
    }

    #[inline]
    fn push(&mut self, bytes: &[u8]) {
        match bytes.last_chunk() {
            Some(last) => self.bytes = *last,
            None => {
                self.bytes.copy_within(bytes.len().., 0);
                self.bytes[LONGEST - 1 - bytes.len()..].copy_from_slice(bytes);
            }
        }
        self.len = (usize::from(self.len) + bytes.len()).min(LONGEST - 1) as u8;
    }
}

#[derive(Default)]
struct Half {
    stream: Tail,
    body: Tail,
    /// Where in the stream the body's last piece ended, if all of its pieces lay back to back there.
    body_end: Option<u64>,
    /// Whether the protocol's roles are the opposite of the flow's.
    is_reversed: bool,
    /// Whether a TLS stream has come to its application data.
    is_encrypted: bool,
    /// Whether it has had a packet since the protocol is known.
    was_known: bool,
}

impl Half {
    /// Whether a segment holds only ciphertext, in which a rule could match only by chance.
    /// Those that start with an alert, a heartbeat or a handshake still show their records' headers.
    #[inline]
    fn is_opaque(&self, bytes: &[u8]) -> bool {
        self.is_encrypted && !matches!(bytes, [0x14..=0x16 | 0x18, 3, 0..=4, ..])
    }
}

/// What the first stage keeps for a flow.
#[derive(Default)]
pub(super) struct Submitted([Half; 2]);

#[derive(Default)]
pub(super) struct Submitter {
    /// What the matcher has and has not yet given back.
    pub parts: VecDeque<Part>,
    extractor: Extractor,
    transformer: Transformer,
    sets: Vec<u32>,
    /// In the present step, the pieces of streams with their addresses, and the bytes of bodies.
    lent: Vec<(Range<usize>, Piece)>,
    body_bytes: usize,
}

fn addresses(bytes: &[u8]) -> Range<usize> {
    bytes.as_ptr().addr()..bytes.as_ptr().addr() + bytes.len()
}

impl Submitter {
    #[inline]
    fn begin(&mut self, scanner: &Scanner<'_>) {
        if !scanner.has_begun() {
            self.lent.clear();
            self.body_bytes = 0;
        }
    }

    #[inline]
    fn queue(&mut self, scanner: &mut Scanner<'_>, part: Part, set: Option<u32>, bytes: [&[u8]; 2]) {
        self.begin(scanner);
        self.parts.push_back(part);
        scanner.scan(set.as_slice(), bytes);
    }

    #[inline]
    fn queue_payload(
        &mut self,
        index: &Index,
        scanner: &mut Scanner<'_>,
        part: Part,
        groups: impl Iterator<Item = GroupId>,
        bytes: [&[u8]; 2],
    ) {
        self.begin(scanner);
        self.sets.clear();
        groups.for_each(|group| self.sets.extend(index.group(group).set));
        self.parts.push_back(part);
        scanner.scan(&self.sets, bytes);
    }

    #[inline]
    pub(super) fn stream(&mut self, index: &Index, cx: &mut Context<'_, Ids>, data: &Data<'_>) {
        let (&Data { direction, offset, bytes, .. }, half) =
            (data, &mut cx.state.submitted.0[data.direction]);
        if half.is_opaque(bytes) {
            return half.stream.len = 0;
        }
        // SQL Server may encrypt the login alone, and go on in the clear.
        half.is_encrypted |= matches!(bytes, [0x17, 3, 0..=4, ..])
            && cx.flow.protocol() == Some("tls")
            && cx.flow.original_protocol() != Some("tds");
        let (groups, route, tail) =
            (index.payload(Transport::TCP, direction), Route::of(cx.flow, direction), &mut half.stream);
        let group = groups.main(cx.flow, offset < UNDECIDED_BYTES);
        let piece = Piece { direction, group, offset, overlap: tail.len };
        self.queue_payload(
            index,
            &mut cx.scanner,
            Part::Stream(piece),
            groups.with_ports(group, &route),
            [tail.as_slice(), bytes],
        );
        self.lent.push((addresses(bytes), piece));
        tail.push(bytes);
    }

    pub(super) fn break_stream(&mut self, cx: &mut Context<'_, Ids>, direction: Direction) {
        cx.state.submitted.0[direction].stream.len = 0;
        self.queue(&mut cx.scanner, Part::Break(direction), None, [&[]; 2]);
    }

    pub(super) fn message(&mut self, index: &Index, cx: &mut Context<'_, Ids>, preview: &Preview<'_>) {
        self.begin(&cx.scanner);
        let (role, buffers) = self.extractor.extract(preview, &index.wanted);
        let (direction, half) = (preview.direction, &mut cx.state.submitted.0[preview.direction]);
        (half.is_reversed, half.body.len) = (role != direction, 0);
        for (buffer, text) in buffers {
            for (transforms, group) in index.field(buffer, role) {
                self.parts.push_back(Part::Field(*group));
                cx.scanner.scan(
                    index.group(*group).set.as_slice(),
                    [&[], self.transformer.apply(transforms, text)],
                );
            }
        }
        self.parts.push_back(Part::Message { direction, role, has_body: preview.has_body });
        cx.scanner.scan(&[], [&[], buffers.0]);
    }

    #[inline]
    pub(super) fn body(
        &mut self,
        index: &Index,
        is_enforcing: bool,
        cx: &mut Context<'_, Ids>,
        body: &Body<'_>,
    ) {
        let (direction, half) = (body.direction, &mut cx.state.submitted.0[body.direction]);
        let role = if half.is_reversed { direction.reverse() } else { direction };
        let Some(group) = index.bodies[role] else { return };
        self.begin(&cx.scanner);
        self.body_bytes += body.bytes.len();
        if body.is_last {
            half.body.len = 0;
            self.queue(&mut cx.scanner, Part::BodyEnd(direction), None, [&[]; 2]);
        } else if self.body_bytes <= MAX_STEP_BODY {
            // A body that is neither chunked nor compressed has been scanned already, as a part of the stream.
            let own = addresses(body.bytes);
            let within = self.lent.last().and_then(|(lent, piece)| {
                let start = own.start.checked_sub(lent.start).filter(|_| own.end <= lent.end)?;
                let follows = half.body.len == 0
                    || half.body_end == Some(piece.offset + start as u64) && half.body.len <= piece.overlap;
                let is_covered = follows
                    && role == piece.direction
                    && role == direction
                    && index.group(piece.group).covers_body;
                is_covered.then(|| {
                    ((start as u32, (start + own.len()) as u32), piece.offset + (start + own.len()) as u64)
                })
            });
            let part =
                Part::Body { direction, role, overlap: half.body.len, within: within.map(|within| within.0) };
            half.body_end = within.map(|within| within.1);
            match within {
                Some(_) => self.queue(&mut cx.scanner, part, None, [&[]; 2]),
                None => self.queue(
                    &mut cx.scanner,
                    part,
                    index.group(group).set,
                    [half.body.as_slice(), body.bytes],
                ),
            }
            half.body.push(body.bytes);
        } else {
            cx.count_limit("rules.body_limit", is_enforcing && index.stake.reads(Buffer::is_body));
        }
    }

    #[inline]
    pub(super) fn packet(&mut self, index: &Index, cx: &mut Context<'_, Ids>, packet: &Packet<'_>) {
        let (flow, direction, payload_len) = (cx.flow, packet.direction(), packet.payload().len());
        self.begin(&cx.scanner);
        let piece =
            self.lent.iter().find(|lent| lent.0 == addresses(packet.payload())).map(|lent| lent.1.offset);
        let is_skipped =
            |payload: &[u8]| piece.is_none() && cx.state.submitted.0[direction].is_opaque(payload);
        let payload = Some(packet.payload())
            .filter(|payload| !payload.is_empty() && !is_skipped(payload))
            .unwrap_or_default();
        let is_known = index.flows.has_protocols && flow.protocol().is_some();
        let is_first_known =
            is_known && !std::mem::replace(&mut cx.state.submitted.0[direction].was_known, true);
        let is_first = [flow.packets(direction) == packet.fragments(), is_first_known];
        let (groups, ip, upper) =
            (index.payload(flow.transport(), direction), packet.ip_header(), packet.transport_header());
        let bare = groups.bare(if flow.transport() == Transport::TCP { upper[13] } else { 0 });
        // Half of all packets are bare acknowledgements, and hardly any rule can match one.
        if payload.is_empty() && bare.is_empty() && is_first == [false; 2] {
            return;
        }
        let (route, group, was_fragmented) =
            (Route::of(flow, direction), groups.main(flow, false), packet.fragments() > 1);
        if payload.is_empty() {
            let headers =
                PacketHeaders { ip, upper, transport: flow.transport(), payload_len, was_fragmented };
            let may_match = |id: RuleId| {
                let rule = index.rule(id);
                rule.ends.allow(&route)
                    && rule.conditions.iter().all(|condition| condition.holds(flow, Some(&headers)))
            };
            let mut listed =
                groups.with_ports(group, &route).flat_map(|group| index.group(group).unpatterned(true));
            let is_needed = !bare.is_empty()
                && listed.any(|id| bare.binary_search(id).is_ok() && may_match(*id))
                || is_first != [false; 2] && index.flows.of(&route).any(may_match);
            if !is_needed {
                return;
            }
        }

        if piece.is_none() && !payload.is_empty() {
            self.queue_payload(
                index,
                &mut cx.scanner,
                Part::Payload,
                groups.with_ports(group, &route),
                [&[], payload],
            );
        }
        let part = PacketPart {
            direction,
            group,
            ip_len: ip.len() as u32,
            payload_len: payload_len as u32,
            was_fragmented,
            piece,
            is_first,
        };
        self.queue(&mut cx.scanner, Part::Packet(part), None, [ip, upper]);
    }
}
