//! A stateful firewall.

mod flat;
mod icmp;
mod index;
mod rules;
mod syntax;

use std::fmt;
use std::sync::{Arc, OnceLock};

use flowmill_core::Setup;
use flowmill_core::{Context, Data, Direction, Flow, Interest, Module, Packet, Verdict};
use flowmill_packet::Transport;
use flowmill_packet::tcp_flags::{ACK, SYN};

use crate::{Latest, SetupError};
use index::Route;
pub use rules::FirewallRules;
use rules::{Compiled, Known, Ruling};
use syntax::Action;

/// A flow that is not identified within so many pieces of payload, or so many bytes, has no protocol.
const PIECES: u8 = 10;
const BYTES: u16 = 4096;

/// Accepts, drops or rejects flows by their addresses, ports and identified protocols.
///
/// A packet that the [rules](FirewallRules) accept opens its flow, and from then on both directions pass.
/// So do the [related flows](Context::parent) that it announces, such as the data connections of FTP.
#[derive(Clone)]
pub struct Firewall {
    rules: Latest<Compiled>,
    /// The engine's protocols, once it has started.
    protocols: Arc<OnceLock<Vec<&'static str>>>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Stage {
    #[default]
    Closed,
    /// Judged by earlier rules.
    Stale,
    /// Refused although its ends have heard each other, so a packet from the other end must not open it.
    Cut,
    /// Accepted for as long as its protocol allows.
    Watched,
    Open,
}

/// What [`Firewall`] keeps for a flow.
#[derive(Default)]
pub struct Standing {
    stage: Stage,
    /// Whether it was opened by the end that sorts first. Which end is the client may still change.
    is_opener_low: bool,
    /// Whether its latest judgement was `reject`.
    is_rejected: bool,
    pieces: u8,
    bytes: u16,
    /// The protocol by which it was last judged, as the address of its name.
    judged: Option<std::num::NonZeroUsize>,
}

impl Standing {
    fn known(&self, flow: &Flow) -> Known {
        let protocols = [flow.protocol(), flow.original_protocol()];
        let may_be_identified = matches!(flow.transport(), Transport::TCP | Transport::UDP);
        match may_be_identified && protocols[0].is_none() && self.pieces <= PIECES && self.bytes <= BYTES {
            true if protocols[1].is_none() => Known::NotYet,
            _ => Known::Protocols(protocols),
        }
    }
}

fn route(flow: &Flow, direction: Direction) -> Route {
    Route { transport: flow.transport(), ends: [flow.sender(direction), flow.sender(direction.reverse())] }
}

impl Firewall {
    /// A firewall with these rules.
    pub fn new(rules: &FirewallRules) -> Self {
        Self { rules: Latest::new(rules.0.clone()), protocols: Arc::default() }
    }

    /// Replaces the rules of this firewall and all of its clones, in running pipelines from the next second
    /// on. Each open flow is judged again at its next packet. It fails for a protocol that is not identified.
    pub fn reload(&mut self, rules: &FirewallRules) -> Result<(), SetupError> {
        self.protocols.get().map_or(Ok(()), |known| rules.0.check(known))?;
        self.rules.replace(rules.0.clone());
        Ok(())
    }

    /// The ruling on a related flow, unless it is to be judged like any other. It is accepted for as long as its
    /// `parent` would be, but a rule that names its protocol decides first.
    fn judge_related(&self, flow: &Flow, parent: &Flow, opening: &Route) -> Option<Ruling> {
        let protocols = Known::Protocols([parent.protocol(), parent.original_protocol()]);
        let is_parent_accepted = self.rules.judge(&route(parent, Direction::ToServer), protocols).accepts();
        let named = flow.protocol().and_then(|protocol| self.rules.action_for_protocol(opening, protocol));
        is_parent_accepted.then_some(Ruling { action: named.unwrap_or(Action::Accept), is_final: true })
    }

    /// Judges a flow as the packet `opening` would open it, and returns whether it is accepted.
    fn judge(&self, cx: &mut Context<'_, Self>, opening: Route) -> bool {
        let related = cx.parent().and_then(|parent| self.judge_related(cx.flow, parent, &opening));
        let standing = &mut *cx.state;
        let known = if self.rules.has_protocols { standing.known(cx.flow) } else { Known::NotYet };
        let ruling = related.unwrap_or_else(|| self.rules.judge(&opening, known));
        standing.is_opener_low = opening.ends[0] <= opening.ends[1];
        standing.is_rejected = ruling.action == Action::Reject;
        standing.stage = match (ruling.accepts(), ruling.is_final) {
            (false, _) => Stage::Closed,
            (true, false) => Stage::Watched,
            (true, true) => Stage::Open,
        };
        ruling.accepts()
    }

    fn judge_again(&self, cx: &mut Context<'_, Self>) -> bool {
        let there = route(cx.flow, Direction::ToServer);
        let opening =
            if (there.ends[0] <= there.ends[1]) == cx.state.is_opener_low { there } else { there.reverse() };
        let is_accepted = self.judge(cx, opening);
        if !is_accepted {
            cx.state.stage = Stage::Cut;
        }
        is_accepted
    }

    #[inline(never)]
    fn admits(&self, cx: &mut Context<'_, Self>, packet: &Packet<'_>) -> bool {
        let flow = cx.flow;
        let route = route(flow, packet.direction());
        let may_be_open = |route: Route| self.rules.judge(&route, Known::NotYet).accepts();
        // What a TCP server sends is part of a connection to it, which must be accepted too.
        let is_answer = flow.transport() == Transport::TCP
            && packet.direction() == Direction::ToClient
            && packet.transport_header()[13] & (SYN | ACK) != SYN;
        let is_accepted = match cx.state.stage {
            Stage::Stale => self.judge_again(cx),
            Stage::Cut => false,
            _ if is_answer => {
                let ruling = self.rules.judge(&route, Known::NotYet);
                cx.state.is_rejected = ruling.action == Action::Reject;
                ruling.accepts() && self.judge(cx, route.reverse())
            }
            _ => self.judge(cx, route),
        };
        // In a dry run the packet arrives, and is answered.
        if !is_accepted && cx.is_dry_run() && !is_answer {
            cx.state.stage = Stage::Cut;
        }
        is_accepted
            || icmp::is_neighbour_discovery(&route, packet)
            // Its flow may be another pipeline's, so the rules must stand in for the table.
            || icmp::subject_of_error(packet).is_some_and(|subject| may_be_open(subject) || may_be_open(subject.reverse()))
    }

    #[inline]
    fn watch(&self, cx: &mut Context<'_, Self>, data: &Data<'_>) -> Verdict {
        let standing = &mut *cx.state;
        if standing.stage != Stage::Watched {
            return Verdict::Pass;
        }
        let was_known = standing.known(cx.flow) != Known::NotYet;
        standing.pieces = standing.pieces.saturating_add(1);
        standing.bytes = standing.bytes.saturating_add(data.bytes.len().try_into().unwrap_or(u16::MAX));
        let name = cx.flow.protocol().and_then(|name| name.as_ptr().addr().try_into().ok());
        let is_news = std::mem::replace(&mut standing.judged, name) != name
            || !was_known && standing.known(cx.flow) != Known::NotYet;
        if !is_news || self.judge_again(cx) {
            return Verdict::Pass;
        }
        if !cx.state.is_rejected {
            return Verdict::DropFlow;
        }
        // The client waits for an answer, even if it is the server's packet that has shown the protocol.
        cx.reject(Direction::ToServer);
        if cx.flow.transport() == Transport::TCP { Verdict::Reject } else { Verdict::DropFlow }
    }
}

impl fmt::Debug for Firewall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Firewall").field(&FirewallRules((*self.rules).clone())).finish()
    }
}

impl Module for Firewall {
    type FlowState = Standing;
    const NAME: &'static str = "firewall";

    fn interest(&self) -> Interest {
        let interest = Interest::flows().packets().related();
        if self.rules.has_protocols { interest.protocols().streams().datagrams() } else { interest }
    }

    fn prepare(&mut self, setup: &mut Setup<'_>) {
        setup.refusal =
            self.rules.check(self.protocols.get_or_init(|| setup.protocols.to_vec())).err().map(Into::into);
    }

    fn is_stale(&self) -> bool {
        self.rules.is_stale()
    }

    fn refresh(&mut self, standings: &mut [Standing]) {
        self.rules.refresh();
        standings
            .iter_mut()
            .filter(|standing| standing.stage != Stage::Closed)
            .for_each(|standing| standing.stage = Stage::Stale);
    }

    fn on_packet(&mut self, cx: &mut Context<'_, Self>, packet: &Packet<'_>) -> Verdict {
        // Anyone can write any addresses inside a tunnel, so each of its own packets must be accepted too.
        let is_tunnel_accepted = |(transport, source, destination)| {
            self.rules
                .judge(&Route { transport, ends: [source, destination] }, Known::Protocols([None; 2]))
                .accepts()
        };
        let passes = packet.tunnels().all(is_tunnel_accepted)
            && (matches!(cx.state.stage, Stage::Open | Stage::Watched) || self.admits(cx, packet));
        if passes {
            return Verdict::Pass;
        }
        if cx.state.is_rejected {
            cx.reject(packet.direction());
        }
        Verdict::DropPacket
    }

    fn on_stream(&mut self, cx: &mut Context<'_, Self>, data: &Data<'_>) -> Verdict {
        self.watch(cx, data)
    }

    fn on_datagram(&mut self, cx: &mut Context<'_, Self>, data: &Data<'_>) -> Verdict {
        self.watch(cx, data)
    }
}
