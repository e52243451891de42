//! What a module asks the engine to do for it.

use std::any::TypeId;

use flowmill_match::Patterns;

use crate::file::FileHash;
use crate::message::Message;
use crate::protocol::Protocol;

/// The hooks that a module wants. The engine does no work that no module asks for.
///
/// The start and end of each flow, and ticks, come without asking.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Interest {
    #[doc(hidden)]
    pub packets: bool,
    /// The packets that come through IP in IP, whatever the verdicts on their flows. It is for counting them, so the hook's own
    /// verdict is ignored.
    #[doc(hidden)]
    pub tunnelled_packets: bool,
    #[doc(hidden)]
    pub forwarded: bool,
    #[doc(hidden)]
    pub arrivals: bool,
    #[doc(hidden)]
    pub streams: bool,
    #[doc(hidden)]
    pub carried: bool,
    #[doc(hidden)]
    pub datagrams: bool,
    #[doc(hidden)]
    pub protocols: bool,
    #[doc(hidden)]
    pub related: bool,
    #[doc(hidden)]
    pub tcp_metrics: bool,
    #[doc(hidden)]
    pub in_packet_order: bool,
    #[doc(hidden)]
    pub all_messages: bool,
    #[doc(hidden)]
    pub anomalies: bool,
    /// The counters of the anomalies that it wants, if it does not want all. Other parsers need not run for it.
    #[doc(hidden)]
    pub named_anomalies: Vec<&'static str>,
    #[doc(hidden)]
    pub all_bodies: bool,
    #[doc(hidden)]
    pub all_files: bool,
    /// The names of protocols, and the types of events.
    #[doc(hidden)]
    pub files: Vec<&'static str>,
    #[doc(hidden)]
    pub event_types: Vec<String>,
    #[doc(hidden)]
    pub file_hashes: [bool; 3],
    #[doc(hidden)]
    pub messages: Vec<TypeId>,
    #[doc(hidden)]
    pub bodies: Vec<TypeId>,
    #[doc(hidden)]
    pub heads: Vec<TypeId>,
    /// The messages whose [updates](crate::Parse::emit_update) it wants, which come as heads.
    #[doc(hidden)]
    pub updates: Vec<TypeId>,
    #[doc(hidden)]
    pub patterns: Option<Patterns>,
    #[doc(hidden)]
    pub steps: bool,
    #[doc(hidden)]
    pub prefilter: Option<Patterns>,
    #[doc(hidden)]
    pub decides_on_matches: bool,
    #[doc(hidden)]
    pub filters: Vec<String>,
    /// What its verdicts rest on, if that is less than all that it asks for.
    stake: Option<Box<Interest>>,
}

impl Interest {
    /// Only the start and end of flows.
    pub fn flows() -> Self {
        Self::default()
    }

    /// Every packet of every flow.
    pub fn packets(self) -> Self {
        Self { packets: true, ..self }
    }

    /// Every packet that is about to be sent on, to change it.
    pub fn forwarded(self) -> Self {
        Self { forwarded: true, ..self }
    }

    /// Every packet that may be sent on, to change its payload before it is inspected.
    pub fn arrivals(self) -> Self {
        Self { arrivals: true, ..self }
    }

    /// Reassembled TCP streams, with their gaps and ends.
    pub fn streams(self) -> Self {
        Self { streams: true, ..self }
    }

    /// The bytes that one protocol [carries](crate::Parse::carry) for another in TCP, such as what TLS has decrypted.
    pub fn carried(self) -> Self {
        Self { carried: true, ..self.protocols() }
    }

    /// UDP payloads.
    pub fn datagrams(self) -> Self {
        Self { datagrams: true, ..self }
    }

    /// Identification, so that [`Flow::protocol`](crate::Flow::protocol) has an answer and
    /// [`on_protocol`](crate::Module::on_protocol) is called.
    /// Asking for messages or bodies implies it.
    pub fn protocols(self) -> Self {
        Self { protocols: true, ..self }
    }

    /// [Related flows](crate::Context::parent), for which the engine identifies and parses the protocols that
    /// announce them.
    pub fn related(self) -> Self {
        Self { related: true, ..self }
    }

    /// [Round-trip times and losses](crate::Context::tcp_metrics).
    pub fn tcp_metrics(self) -> Self {
        Self { tcp_metrics: true, ..self }
    }

    /// The right to [wait for its turn](crate::Context::wait_for_turn), for which the pipelines tell each other how far they are.
    pub fn in_packet_order(self) -> Self {
        Self { in_packet_order: true, ..self }
    }

    /// Messages of type `M`.
    pub fn messages<M: Message>(mut self) -> Self {
        self.messages.push(TypeId::of::<M>());
        self.protocols()
    }

    /// The messages of every parser.
    pub fn all_messages(self) -> Self {
        Self { all_messages: true, ..self.protocols() }
    }

    /// The messages whose [type of event](crate::Parser::EVENT) is this one, if there are any such.
    pub fn messages_of(mut self, event_type: &str) -> Self {
        self.event_types.push(event_type.into());
        self.protocols()
    }

    /// The files of every protocol. See [`Module::on_file`](crate::Module::on_file).
    pub fn files(self) -> Self {
        Self { all_files: true, ..self.protocols() }
    }

    /// The files of the protocol with this name, such as `smtp`.
    pub fn files_of(mut self, protocol: &'static str) -> Self {
        self.files.push(protocol);
        self.protocols()
    }

    /// A [digest](crate::File::hash) of each of the files.
    pub fn file_hash(mut self, kind: FileHash) -> Self {
        self.file_hashes[kind as usize] = true;
        self
    }

    /// The anomalies that any parser finds. See [`Module::on_anomaly`](crate::Module::on_anomaly).
    pub fn anomalies(self) -> Self {
        Self { anomalies: true, ..self.protocols() }
    }

    /// The bodies of messages of type `M`.
    pub fn bodies<M: Message>(mut self) -> Self {
        self.bodies.push(TypeId::of::<M>());
        self.protocols()
    }

    /// The bodies of every parser's messages.
    pub fn all_bodies(self) -> Self {
        Self { all_bodies: true, ..self.protocols() }
    }

    /// Only what passes `filter`, as `Builder::filter` describes.
    pub fn filter(mut self, filter: &str) -> Self {
        self.filters.push(filter.into());
        self
    }

    /// Matches of `patterns` in streams and datagrams. A packet gets its verdict after its matches.
    pub fn matches(self, patterns: &Patterns) -> Self {
        Self { patterns: Some(patterns.clone()), decides_on_matches: true, ..self }
    }

    /// The same matches for a module that only looks: its verdicts on them are ignored.
    /// No packet waits, so batches are larger and matching is faster, and a match may come after later
    /// packets of its flow, though always before the flow's end.
    pub fn matches_passively(self, patterns: &Patterns) -> Self {
        Self { decides_on_matches: false, ..self.matches(patterns) }
    }

    /// Each direction's part of messages of type `M`, as soon as it is known. See [`Module::on_head`](crate::Module::on_head).
    pub fn heads<M: Message>(mut self) -> Self {
        self.heads.push(TypeId::of::<M>());
        self.protocols()
    }

    /// The end of every step. See [`Module::on_step_end`](crate::Module::on_step_end).
    pub fn steps(self) -> Self {
        Self { steps: true, ..self }
    }

    /// Has a device search each payload for `patterns` before its packet is inspected, where the engine matches on one.
    /// See [`Context::prefiltered`](crate::Context::prefiltered).
    pub fn prefilter(self, patterns: &Patterns) -> Self {
        Self { prefilter: Some(patterns.clone()), ..self }
    }

    /// Says that the module drops nothing because of a protocol, a message, a body or a file. Otherwise an inline engine
    /// drops a flow that it cannot parse for the module because of [a limit](crate::Limit::Parsers).
    pub fn passively(self) -> Self {
        self.deciding_on(Self::flows())
    }

    /// The same for all but what `stake` asks for.
    pub fn deciding_on(self, stake: Self) -> Self {
        Self { stake: Some(Box::new(stake)), ..self }
    }

    /// What the module's verdicts may rest on.
    #[doc(hidden)]
    pub fn stake(&self) -> &Self {
        self.stake.as_deref().unwrap_or(self)
    }

    /// Whether it asks for the messages of a protocol.
    #[doc(hidden)]
    pub fn reads_messages(&self, protocol: &Protocol) -> bool {
        protocol.message.is_some_and(|message| {
            self.all_messages
                || self.messages.contains(&message)
                || self.event_types.iter().any(|wanted| wanted == protocol.event_name)
        })
    }

    /// The same for its files.
    #[doc(hidden)]
    pub fn reads_files(&self, protocol: &Protocol) -> bool {
        protocol.has_files && (self.all_files || self.files.contains(&protocol.name))
    }

    /// Whether it asks for the anomaly with this counter.
    #[doc(hidden)]
    pub fn reads_anomaly(&self, counter: &'static str) -> bool {
        self.anomalies || self.named_anomalies.contains(&counter)
    }

    /// Whether it asks for anything that a protocol's parser yields.
    #[doc(hidden)]
    pub fn reads(&self, protocol: &Protocol) -> bool {
        let reads_parts = |message: TypeId| {
            self.all_bodies || self.bodies.contains(&message) || self.heads.contains(&message)
        };
        self.reads_messages(protocol)
            || self.reads_files(protocol)
            || protocol.message.is_some_and(reads_parts)
    }
}
