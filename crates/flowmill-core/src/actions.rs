//! What a hook can have the engine do to its flow: answer, hold, translate, and call again later.

use std::net::SocketAddr;
use std::time::Duration;

use flowmill_packet::{FlowKey, Side, Timestamp};

use crate::context::Context;
use crate::flow::Direction;
use crate::hold::Hold;
use crate::module::{Module, Verdict};

/// Something that the engine carries out at the end of the step.
#[allow(missing_docs, reason = "they are named as the methods of `Context` and their arguments")]
pub enum Action {
    Reply {
        to: Side,
        bytes: Vec<u8>,
    },
    Hold {
        id: u64,
        deadline: Timestamp,
        default: Verdict,
        sender: Option<Side>,
    },
    Withhold(Side),
    /// A body from this side has ended.
    EndBody(Side),
    /// The two ends are indexed by side. The flag says whether the flow's first packet is the present one.
    Translate {
        ends: [SocketAddr; 2],
        is_first: bool,
    },
    Wake(Timestamp),
}

/// An action, and who has asked for it.
pub struct Request {
    /// The flow's place in the table.
    pub slot: u32,
    /// The module's place in the chain.
    pub module: u8,
    /// What is to be done.
    pub action: Action,
}

/// How a translated flow looks on its other side.
#[derive(Clone, Copy, Debug)]
pub struct Alias {
    /// The key of its packets there.
    pub key: FlowKey,
    /// Whether the flow's low side is the alias's high one.
    pub is_swapped: bool,
    /// The side of the flow whose end sends and gets those packets.
    pub far: Side,
}

impl Alias {
    /// Turns a side of the flow into one of the alias, or the reverse.
    #[inline]
    pub fn side(&self, side: Side) -> Side {
        if self.is_swapped { side.other() } else { side }
    }

    /// The source and the destination there of a packet from the flow's side `sender`.
    #[inline]
    pub fn ends(&self, sender: Side) -> [SocketAddr; 2] {
        [sender, sender.other()].map(|side| self.key.endpoint(self.side(side)))
    }
}

/// These act only where the engine sends packets on. On a capture, and in a dry run, a reply is counted as a drop,
/// no packet waits, and none is translated.
impl<M: Module + ?Sized> Context<'_, M> {
    fn request(&mut self, action: Action) {
        self.effects.requests.push(Request { slot: self.slot, module: self.module, action });
    }

    /// Drops the present packet, and sends its sender `bytes` in the name of the other end. Returns the verdict that
    /// this amounts to, which holds whatever the hook returns.
    ///
    /// In TCP the bytes are followed by a FIN, and are sent again if they are lost. The other end is reset, and the
    /// flow is dropped. In UDP they are one datagram, and the flow goes on. Where they cannot be sent, as before a
    /// handshake or if they are more than 64 KiB, the flow is [rejected](Verdict::Reject).
    ///
    /// In a hook without a [direction](Self::direction), the client gets them in answer to the flow's next packet.
    pub fn reply(&mut self, bytes: impl Into<Vec<u8>>) -> Verdict {
        self.reply_to(self.direction().unwrap_or(Direction::ToServer), bytes)
    }

    /// The same for the end that sends in `direction`. So `reply_to(Direction::ToServer, page)` gives the client a page
    /// in place of a response whose head is being inspected.
    pub fn reply_to(&mut self, direction: Direction, bytes: impl Into<Vec<u8>>) -> Verdict {
        self.request(Action::Reply { to: self.flow.side(direction), bytes: bytes.into() });
        self.least_verdict = if self.flow.is_tcp() { Verdict::DropFlow } else { Verdict::DropPacket };
        self.least_verdict
    }

    /// Parks the present packet, and the flow's later ones, until the [`Hold`] is resolved. After `timeout`, the
    /// `default` applies. Other flows go on.
    ///
    /// The packets are inspected as they come, and leave in order. Only bare acknowledgements pass meanwhile.
    /// Beyond [the limits](crate::Limits::held_packets) they are dropped, and TCP sends them again.
    pub fn hold(&mut self, timeout: Duration, default: Verdict) -> Hold {
        self.effects.holds += 1;
        let id = self.effects.holds;
        let sender = self.direction().map(|direction| self.flow.side(direction));
        self.request(Action::Hold { id, deadline: self.time.after(timeout), default, sender });
        Hold::new(id, self.effects.mailbox.clone())
    }

    /// In [`on_body`](Module::on_body) or [`on_file`](Module::on_file), keeps the present piece from its receiver until the module has seen what
    /// follows it: the next piece, or the body's end. So a verdict or a [hold](Self::hold) at the end falls on the
    /// last bytes of content, even where they come in an earlier packet than the end, as in a chunked body.
    ///
    /// Call it for each piece. The stream then runs one packet late. It does nothing in UDP, nor where the sender
    /// waits for an answer to each piece, as in SMB and NFS.
    pub fn withhold(&mut self) {
        let is_streamed = self.flow.is_tcp() && !self.message.is_some_and(|message| message.awaits_answer);
        if let Some(direction) = self.direction().filter(|_| is_streamed) {
            self.effects.has_withheld = true;
            self.request(Action::Withhold(self.flow.side(direction)));
        }
    }

    /// Sends the flow on as one from `client` to `server`, as NAT and load balancers do. Call it in
    /// [`on_flow_start`](Module::on_flow_start), or at least before any of the flow's packets has passed.
    ///
    /// The replies are translated back, and are a part of this flow, on this pipeline. So are the ICMP errors about
    /// either. All modules see the flow's own addresses in both directions.
    ///
    /// If the port of `client` is 0, the pipeline chooses a free one among those that are its own. A flow that
    /// cannot be translated has its packets dropped: if another has those ends, no port is free, or the IP version differs.
    pub fn translate(&mut self, client: SocketAddr, server: SocketAddr) {
        let ends = if self.flow.client == Side::Low { [client, server] } else { [server, client] };
        self.request(Action::Translate { ends, is_first: self.key.number() == self.flow.serial });
    }

    /// The client and the server as which the flow is [sent on](Self::translate), once one of its packets has been.
    pub fn translation(&self) -> Option<(SocketAddr, SocketAddr)> {
        let alias = self.effects.aliases.get(self.slot as usize)?.as_ref()?;
        Some(alias.ends(self.flow.client).into())
    }

    /// Has [`on_timer`](Module::on_timer) called for this flow after `delay`, unless it has ended by then. A module has
    /// one timer for each flow, which this sets anew.
    ///
    /// In a run over captures the call comes before the flow's first packet after that time, or at the next whole
    /// second if that is earlier. So it has the same place on any number of pipelines. A timer that runs out at a whole
    /// second is the cheapest, since no packet has to look for it.
    pub fn wake_after(&mut self, delay: Duration) {
        self.request(Action::Wake(self.time.after(delay.max(Duration::from_nanos(1)))));
    }
}
