//! The module that counts what the page shows.

use std::net::IpAddr;

use flowmill::dns::DnsMessage;
use flowmill::http::HttpExchange;
use flowmill::quic::QuicHello;
use flowmill::tls::TlsHandshake;
use flowmill::{Context, Direction, FilePiece, Interest, Message, Module, Packet, Verdict};

use super::chart::Timeline;
use super::hosts::{self, Facts};
use super::ranking::Ranking;

/// A name is cut at the length of the longest in DNS.
const MOST_NAME: usize = 255;

/// A client and a server that talk in one protocol.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Conversation {
    pub client: IpAddr,
    pub server: IpAddr,
    pub protocol: &'static str,
}

/// A file that went from one host to another.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Transfer {
    pub name: Vec<u8>,
    pub media_type: &'static str,
    pub protocol: &'static str,
    pub sender: IpAddr,
    pub receiver: IpAddr,
    pub is_whole: bool,
}

#[derive(Clone, Default)]
pub struct Survey {
    /// A filter may choose a flow after its packets, so then each flow's bytes count at its start.
    pub is_filtered: bool,
    pub timeline: Timeline,
    /// Bytes and flows.
    pub protocols: Ranking<&'static str, 2>,
    /// Bytes in all, bytes sent, and flows.
    pub talkers: Ranking<IpAddr, 3>,
    /// Bytes in all, bytes that the client sent, and flows.
    pub conversations: Ranking<Conversation, 3>,
    pub facts: Facts,
    /// Bytes and files, in both.
    pub transfers: Ranking<Transfer, 2>,
    pub media_types: Ranking<&'static str, 2>,
    pub http_hosts: Ranking<Vec<u8>, 1>,
    pub server_names: Ranking<Vec<u8>, 1>,
    pub queries: Ranking<Vec<u8>, 1>,
}

pub fn shortened(name: &[u8]) -> &[u8] {
    &name[..name.len().min(MOST_NAME)]
}

fn add_name(names: &mut Ranking<Vec<u8>, 1>, name: Option<&[u8]>) {
    name.inspect(|name| names.add(&shortened(name).to_ascii_lowercase(), [1]));
}

impl Survey {
    pub fn new(is_filtered: bool) -> Self {
        Self { is_filtered, ..Self::default() }
    }

    pub fn merge(mut self, other: Self) -> Self {
        self.timeline.merge(other.timeline);
        self.protocols.merge(other.protocols);
        self.talkers.merge(other.talkers);
        self.conversations.merge(other.conversations);
        self.facts.merge(other.facts);
        self.transfers.merge(other.transfers);
        self.media_types.merge(other.media_types);
        self.http_hosts.merge(other.http_hosts);
        self.server_names.merge(other.server_names);
        self.queries.merge(other.queries);
        self
    }
}

impl Module for Survey {
    type FlowState = ();

    fn interest(&self) -> Interest {
        let interest = Interest::flows().all_messages().files().passively();
        if self.is_filtered { interest } else { interest.packets() }
    }

    fn on_packet(&mut self, cx: &mut Context<'_, Self>, packet: &Packet<'_>) -> Verdict {
        self.timeline.add(cx.time, packet.wire_len() as u64);
        Verdict::Pass
    }

    fn on_message(&mut self, cx: &mut Context<'_, Self>, message: &dyn Message) -> Verdict {
        hosts::learn(&mut self.facts, cx.flow, message);
        add_name(&mut self.http_hosts, message.downcast_ref().and_then(HttpExchange::host));
        add_name(&mut self.server_names, message.downcast_ref().and_then(TlsHandshake::sni));
        add_name(&mut self.server_names, message.downcast_ref().and_then(QuicHello::sni));
        let request = message.downcast_ref::<DnsMessage>().filter(|message| !message.is_response());
        request
            .into_iter()
            .flat_map(DnsMessage::questions)
            .for_each(|question| add_name(&mut self.queries, Some(question.name)));
        Verdict::Pass
    }

    fn on_file(&mut self, cx: &mut Context<'_, Self>, piece: &FilePiece<'_>) -> Verdict {
        let file = piece.file;
        if piece.is_last {
            let transfer = Transfer {
                name: shortened(file.name()).to_vec(),
                media_type: file.media_type().unwrap_or("empty"),
                protocol: cx.flow.protocol().unwrap_or_default(),
                sender: cx.flow.sender(file.direction()).ip(),
                receiver: cx.flow.sender(file.direction().reverse()).ip(),
                is_whole: file.is_whole(),
            };
            self.media_types.add(&transfer.media_type, [file.size(), 1]);
            self.transfers.add(&transfer, [file.size(), 1]);
        }
        Verdict::Pass
    }

    fn on_flow_end(&mut self, cx: &mut Context<'_, Self>) {
        let (flow, bytes) = (cx.flow, Direction::BOTH.map(|direction| cx.flow.bytes(direction)).iter().sum());
        let unknown = if flow.has_payload() { "not identified" } else { "no payload" };
        let transport = flow.transport().name().filter(|_| !matches!(flow.transport().number(), 6 | 17));
        let protocol = flow.protocol().or(transport).unwrap_or(unknown);
        self.protocols.add(&protocol, [bytes, 1]);
        let conversation = Conversation { client: flow.client().ip(), server: flow.server().ip(), protocol };
        self.conversations.add(&conversation, [bytes, flow.bytes(Direction::ToServer), 1]);
        for direction in Direction::BOTH {
            self.talkers.add(&flow.sender(direction).ip(), [bytes, flow.bytes(direction), 1]);
        }
        if self.is_filtered {
            self.timeline.add(flow.first_seen(), bytes);
        }
    }
}
