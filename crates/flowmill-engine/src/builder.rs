//! Describing an engine.

use std::fmt;
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use flowmill_capture::usable_memory;
use flowmill_core::Setup;
use flowmill_core::{Detector, Flow, Interest, Limit, Limits, Match, Message, Module, Parser};
use flowmill_match::{L7Patterns, Patterns};
use flowmill_packet::{Decoder, HashSeed, LinkType};

use crate::app::{DynParser, WithStatePool};
use crate::ingress::{Redirects, Steering};
use crate::modules::{Callback, DynModule, OnFlowEnd, OnMatch, OnMessage, WithFlowStates};
use crate::monitor::Monitor;
use crate::options::{Dispatch, MatchOn};
use crate::output::{Dump, DumpFormat, Sinks};
use crate::policy::Policy;
use crate::protocol::Protocol;

type ParserFactory = Box<dyn FnMut() -> Box<dyn DynParser> + Send>;
type ModuleFactory = Box<dyn FnMut(usize, &mut Setup<'_>) -> Box<dyn DynModule> + Send>;

/// What each pipeline has at one place in its chain of modules.
pub(crate) enum ChainEntry {
    Module(ModuleFactory),
    /// The choice of flows for the dump, by this filter.
    Dump(String),
}

/// What an engine is to do. It ends in [`run`](Self::run), [`into_pipeline`](Self::into_pipeline) or
/// [`into_pipelines`](Self::into_pipelines).
#[must_use]
pub struct Builder {
    pub(crate) pipelines: Option<usize>,
    pub(crate) dispatch: Dispatch,
    pub(crate) steering: Steering,
    pub(crate) redirects: Arc<Redirects>,
    pub(crate) pin: bool,
    pub(crate) stop: Arc<AtomicBool>,
    pub(crate) sinks: Sinks,
    pub(crate) reads_capture: bool,
    pub(crate) interface: Option<String>,
    pub(crate) link: LinkType,
    pub(crate) seed: HashSeed,
    pub(crate) policy: Policy,
    pub(crate) monitor: Option<Monitor>,
    /// This sensor's shard, from 1, and how many there are.
    pub(crate) shard: (usize, usize),
    pub(crate) shards_by_hosts: bool,
    /// The seconds between updates on long flows, or zero for none.
    pub(crate) update_period: u64,
    pub(crate) decoder: Decoder,
    /// Until it is set, checksums are verified inline.
    pub(crate) verifies_checksums: Option<bool>,
    pub(crate) limits: Limits,
    pub(crate) match_on: MatchOn,
    pub(crate) modules: Vec<ChainEntry>,
    /// They are in the order in which they are tried.
    pub(crate) parsers: Vec<(Protocol, ParserFactory)>,
    pub(crate) l7_patterns: Option<L7Patterns>,
    pub(crate) filters: Vec<String>,
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("modules", &self.modules.len())
            .field("limits", &self.limits)
            .finish_non_exhaustive()
    }
}

impl Builder {
    /// A builder with no parser. `Engine::builder()` adds the built-in ones.
    pub fn without_parsers() -> Self {
        Self {
            pipelines: None,
            dispatch: Dispatch::default(),
            steering: Steering::default(),
            redirects: Arc::default(),
            pin: true,
            stop: Arc::default(),
            sinks: Sinks::default(),
            reads_capture: false,
            interface: None,
            link: LinkType::ETHERNET,
            seed: HashSeed::random(),
            policy: Policy::default(),
            monitor: None,
            shard: (1, 1),
            shards_by_hosts: false,
            update_period: 0,
            decoder: Decoder::default(),
            verifies_checksums: None,
            limits: usable_memory().map_or_else(Limits::default, Limits::within),
            match_on: MatchOn::default(),
            modules: Vec::new(),
            parsers: Vec::new(),
            l7_patterns: None,
            filters: Vec::new(),
        }
    }

    /// Calls `callback` for each message of type `M`, on the thread of the flow's pipeline.
    pub fn on<M: Message>(self, callback: impl Fn(&Flow, &M) + Send + Sync + 'static) -> Self {
        self.subscribe(Interest::flows(), Arc::new(callback))
    }

    /// The same for the messages that pass a [filter](Self::filter).
    pub fn on_where<M: Message>(
        self,
        filter: &str,
        callback: impl Fn(&Flow, &M) + Send + Sync + 'static,
    ) -> Self {
        self.subscribe(Interest::flows().filter(filter), Arc::new(callback))
    }

    fn subscribe<M: Message>(self, interest: Interest, callback: Callback<M>) -> Self {
        self.module(move |_| OnMessage(interest.clone(), callback.clone()))
    }

    /// Shows every module and subscriber only what passes `filter`, such as
    /// `tls.sni ~ '\.example$' and port 443`. A flow that nobody can want any more is no longer inspected.
    ///
    /// A message passes if the filter holds for it and its flow, and a body if it holds for its message so
    /// far. A flow passes with any of its messages, or if it has none whose fields are tested, on its own.
    /// A module hears of a flow's start just before the first thing that passes. Packets, streams and
    /// matches can be filtered only by address, port and transport, and a module hears of a flow's protocol only if the flow
    /// has passed by then.
    ///
    /// The filter is checked when the engine starts. The project's `docs/filters.md` has the language.
    pub fn filter(mut self, filter: &str) -> Self {
        self.filters.push(filter.into());
        self
    }

    /// Calls `callback` wherever one of `patterns` ends in a stream or datagram.
    pub fn on_match(
        self,
        patterns: &Patterns,
        callback: impl Fn(&Flow, &Match) + Send + Sync + 'static,
    ) -> Self {
        let (patterns, callback): (Patterns, Callback<Match>) = (patterns.clone(), Arc::new(callback));
        self.module(move |_| OnMatch(patterns.clone(), callback.clone()))
    }

    /// Calls `callback` for each flow as it ends.
    pub fn on_flow_end(self, callback: impl Fn(&Flow) + Send + Sync + 'static) -> Self {
        let callback = Arc::new(callback);
        self.module(move |_| OnFlowEnd(callback.clone()))
    }

    /// Adds a module after the earlier ones. `make` is called for each pipeline, with its index.
    pub fn module<M: Module>(self, mut make: impl FnMut(usize) -> M + Send + 'static) -> Self {
        self.then(ChainEntry::Module(Box::new(move |pipeline, setup| {
            Box::new(WithFlowStates::new(make(pipeline), setup))
        })))
    }

    /// Adds a module that sends the flows that pass `filter` to [the dump](Self::dump), from their first
    /// packets on. It keeps up to 64 KiB of those for each flow until the [filter](Self::filter) is decided.
    pub fn dump_flows(self, filter: &str) -> Self {
        self.then(ChainEntry::Dump(filter.into()))
    }

    fn then(mut self, entry: ChainEntry) -> Self {
        self.modules.push(entry);
        self.sinks.modules.push(Default::default());
        self
    }

    /// Adds a parser, which is tried before the earlier ones and replaces any with the same name.
    /// `make` is called for each pipeline.
    pub fn parser<P: Parser>(self, mut make: impl FnMut() -> P + Send + 'static) -> Self {
        self.protocol(Protocol::of_parser::<P>(), Box::new(move || Box::new(WithStatePool::new(make()))))
    }

    /// Adds a protocol that is only recognised, in the same way.
    pub fn detector(self, detector: Detector) -> Self {
        let detector = Arc::new(detector);
        self.protocol(Protocol::of_detector(&detector), Box::new(move || Box::new(detector.clone())))
    }

    fn protocol(mut self, protocol: Protocol, make: ParserFactory) -> Self {
        self.parsers.retain(|(earlier, _)| earlier.name != protocol.name);
        self.parsers.insert(0, (protocol, make));
        self
    }

    /// Also labels flows by L7-filter patterns. The first that matches is the flow's
    /// [pattern](Flow::pattern), and its protocol too unless a parser or detector recognises it.
    pub fn l7_patterns(self, patterns: &L7Patterns) -> Self {
        Self { l7_patterns: Some(patterns.clone()), ..self }
    }

    /// The names of the parsers' and detectors' protocols.
    pub fn protocols(&self) -> impl Iterator<Item = &'static str> + '_ {
        self.parsers.iter().rev().map(|(protocol, _)| protocol.name)
    }

    /// What is known of those protocols.
    #[doc(hidden)]
    pub fn descriptions(&self) -> Vec<Protocol> {
        self.parsers.iter().rev().map(|(protocol, _)| protocol.clone()).collect()
    }

    /// The types of the parsers' events.
    #[doc(hidden)]
    pub fn event_types(&self) -> impl Iterator<Item = &'static str> + '_ {
        let parsers = || {
            self.parsers.iter().rev().map(|(protocol, _)| protocol).filter(|parser| parser.message.is_some())
        };
        let is_first = move |&(place, event): &(usize, &str)| {
            parsers().position(|other| other.event_name == event) == Some(place)
        };
        parsers().map(|parser| parser.event_name).enumerate().filter(is_first).map(|(_, event)| event)
    }

    /// Sets the number of pipelines, from 1 to 256. The default suits the source and the usable cores.
    pub fn pipelines(self, count: usize) -> Self {
        Self { pipelines: Some(count), ..self }
    }

    /// Sets how flows reach the pipelines.
    pub fn dispatch(self, dispatch: Dispatch) -> Self {
        Self { dispatch, ..self }
    }

    /// Sets whether the flows with this port at either end are spread over the pipelines one by one. Other flows
    /// go by their pair of hosts, so that [related flows](flowmill_core::Parse::expect_flow) meet.
    ///
    /// The default is yes for well-known services that announce no flows, as the project's `docs/performance.md`
    /// lists them. Add a port if most of the traffic on it runs between a few hosts.
    pub fn spread_port(mut self, port: u16, is_spread: bool) -> Self {
        self.steering.set_spread(port, is_spread);
        self
    }

    /// Whether each thread is pinned to one of the cores that the caller may use. The default is yes.
    /// Pinning happens only if every thread can have a core to itself.
    pub fn pin(self, pin: bool) -> Self {
        Self { pin, ..self }
    }

    /// Sets where patterns are matched.
    pub fn match_on(self, match_on: MatchOn) -> Self {
        Self { match_on, ..self }
    }

    /// Changes the limits and timeouts, as in `.limits(|limits| limits.flows = 10_000)`.
    pub fn limits(mut self, change: impl FnOnce(&mut Limits)) -> Self {
        change(&mut self.limits);
        self
    }

    /// Whether packets with a wrong IPv4, TCP, UDP or ICMP checksum are skipped, and inline dropped. The default
    /// is yes inline, and otherwise no, because offloading leaves checksums wrong in most captures.
    ///
    /// On the wire, a checksum that its sender has left to a network card is not wrong. An inline engine
    /// completes it.
    pub fn verify_checksums(self, verify: bool) -> Self {
        Self { verifies_checksums: Some(verify), ..self }
    }

    /// Whether an inline engine makes every TCP retransmission carry the bytes that were inspected. The default
    /// is yes. Without it, a sender can show the modules other bytes than its receiver takes.
    pub fn normalise_tcp(mut self, normalises: bool) -> Self {
        self.policy.normalises = normalises;
        self
    }

    /// Whether equal five-tuples in different VLANs are always different flows. The default is no, and then the engine tells by
    /// the packets whether they are one flow that is seen on several.
    pub fn key_by_vlan(mut self, keyed: bool) -> Self {
        self.decoder.vlan_in_key = keyed;
        self
    }

    /// Whether equal five-tuples under different VXLAN, Geneve, GRE or ERSPAN ids are different flows.
    /// The default is no.
    pub fn key_by_tunnel(mut self, keyed: bool) -> Self {
        self.decoder.tunnel_in_key = keyed;
        self
    }

    /// Whether each security association of ESP is a flow of its own, with [its index](flowmill_core::Flow::spi). The default
    /// is no. An association goes one way, so a firewall could then not tell an answer from a new flow.
    pub fn key_by_spi(mut self, keyed: bool) -> Self {
        self.decoder.spi_in_key = keyed;
        self
    }

    /// Inspects only share `index` of `count` of the flows, where `index` counts from 1. Sensors that see the
    /// same packets and have the same options split the flows between them, in this and any later release.
    pub fn shard(self, index: usize, count: usize) -> Self {
        Self { shard: (index, count), ..self }
    }

    /// Whether all flows between two hosts belong to one [shard](Self::shard), so that a related flow is seen by
    /// the sensor that has seen it announced. The default is no, which spreads the load more evenly.
    pub fn shard_by_hosts(self, by_hosts: bool) -> Self {
        Self { shards_by_hosts: by_hosts, ..self }
    }

    /// Names the interface that packets come from, for the `in_iface` of events.
    pub fn interface_name(mut self, name: &str) -> Self {
        self.interface = Some(name.into());
        self
    }

    /// Tells [a pipeline of your own](Self::into_pipeline) that frames reach their receivers only through it.
    /// For a run, the source says so.
    ///
    /// Each [`Limit`] then has its policy, checksums are verified, TCP is normalised, and a dropped
    /// connection stays dropped until it times out. Without this, the frames are taken for a capture
    /// that may lose and reorder them, and what cannot be inspected passes.
    pub fn inline(mut self, is_inline: bool) -> Self {
        self.policy.is_inline = is_inline;
        self
    }

    /// Sets whether an inline engine lets pass what it cannot inspect because of `limit`, or drops it.
    pub fn fail_open(mut self, limit: Limit, is_open: bool) -> Self {
        self.policy.set(limit, is_open);
        self
    }

    /// Whether every packet passes unchanged, while drops are still decided, logged and counted.
    /// What would have been dropped goes on, and so it is inspected.
    pub fn dry_run(mut self, is_dry_run: bool) -> Self {
        self.policy.is_dry_run = is_dry_run;
        self
    }

    /// Has modules [hear of long flows](Module::on_flow_update) while they last: at a flow's first packet in
    /// each period of this many whole seconds, once it is that old. The default is zero, which means never.
    pub fn flow_updates(self, period: Duration) -> Self {
        Self { update_period: period.as_secs().max((!period.is_zero()).into()), ..self }
    }

    /// A handle for reading the totals while [the run](Self::run) goes on.
    pub fn monitor(&mut self) -> Monitor {
        self.monitor.get_or_insert_with(Monitor::new).clone()
    }

    /// Sets the link type of the frames that [`Pipeline::feed`](crate::Pipeline::feed) gets. The default is Ethernet.
    pub fn link_type(self, link: LinkType) -> Self {
        Self { link, ..self }
    }

    /// Sends what modules write to `writer`, in the same order for any number of pipelines.
    /// The writes are vectored and large, so a file needs no buffer. Without a writer they are discarded.
    pub fn output(mut self, writer: impl Write + Send + 'static) -> Self {
        self.sinks.set_output(Box::new(writer));
        self
    }

    /// Sends the packets that get [`Verdict::Dump`](flowmill_core::Verdict::Dump) to `writer`, as a pcap file.
    /// That holds one link type, so a packet of another fails the run. The writes are vectored, and each
    /// slice is a whole record.
    pub fn dump(mut self, writer: impl Write + Send + 'static) -> Self {
        self.sinks.set_dump(Dump::new(Box::new(writer), DumpFormat::Pcap));
        self
    }

    /// The same as [`dump`](Self::dump), as a pcapng file, which holds any number of link types.
    pub fn dump_pcapng(mut self, writer: impl Write + Send + 'static) -> Self {
        self.sinks.set_dump(Dump::new(Box::new(writer), DumpFormat::Pcapng));
        self
    }

    /// Ends the run early once `flag` is set: every flow is flushed and every output written.
    pub fn stop_on(self, flag: Arc<AtomicBool>) -> Self {
        Self { stop: flag, ..self }
    }
}
