//! Describing an engine, and making its pipelines.

use std::fmt;
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use flowmill_capture::Source;
use flowmill_match::{L7Patterns, Patterns};
use flowmill_packet::{Decoder, HashSeed, LinkType};

use crate::api::detector::Sequel;
use crate::api::subscription::{Callback, OnFlowEnd, OnMatch, OnMessage};
use crate::filter::{Filter, FlowDump, Gate, Vocabulary};
use crate::label::Label;
use crate::policy::Policy;
use crate::staged::Setup;
use crate::stages::app::AppLayer;
use crate::stages::budget::Budget;
use crate::stages::chain::Chain;
use crate::stages::classify::Classifier;
use crate::stages::device::Venue;
use crate::stages::dump_file::{Dump, DumpFormat};
use crate::stages::front::{Front, Share};
use crate::stages::link::{Link, Linked};
use crate::stages::parsers::{AnyParser, Description, Pooled};
use crate::stages::sinks::Sinks;
use crate::stages::worker::{Outlet, Settings, Worker};
use crate::{
    Detector, Dispatch, Error, Flow, Interest, Limit, Limits, Match, MatchOn, Message, Module, Monitor,
    Parser, Pipeline, Report,
};

const MAX_PIPELINES: usize = 256;
const MAX_SHARDS: usize = 1 << 16;
const MAX_FLOWS: usize = 1 << 28;
/// Modules and parsers are numbered with a byte each.
const MAX_PLUGINS: usize = 255;

type ParserFactory = Box<dyn FnMut() -> Box<dyn AnyParser> + Send>;
type ModuleFactory = Box<dyn FnMut(usize, &mut Setup<'_>) -> Box<dyn Link> + Send>;

enum Member {
    Module(ModuleFactory),
    /// The choice of flows for the dump, by this filter.
    Dump(String),
}

/// What an engine is to do. It ends in [`run`](Self::run) or [`into_pipeline`](Self::into_pipeline).
#[must_use]
pub struct Builder {
    pub(crate) pipelines: Option<usize>,
    pub(crate) dispatch: Dispatch,
    pub(crate) pin: bool,
    pub(crate) stop: Arc<AtomicBool>,
    pub(crate) sinks: Sinks,
    pub(crate) link: LinkType,
    pub(crate) seed: HashSeed,
    pub(crate) policy: Policy,
    pub(crate) monitor: Option<Monitor>,
    /// This one, from 1, and how many there are.
    shard: (usize, usize),
    period: u64,
    decoder: Decoder,
    /// Until it is set, checksums are verified inline.
    verifies_checksums: Option<bool>,
    limits: Limits,
    match_on: MatchOn,
    modules: Vec<Member>,
    /// In the order in which they are tried.
    pub(crate) parsers: Vec<(Description, ParserFactory)>,
    l7_patterns: Option<L7Patterns>,
    filters: Vec<String>,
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
            pin: true,
            stop: Arc::default(),
            sinks: Sinks::default(),
            link: LinkType::ETHERNET,
            seed: HashSeed::random(),
            policy: Policy::default(),
            monitor: None,
            shard: (1, 1),
            period: 0,
            decoder: Decoder::default(),
            verifies_checksums: None,
            limits: Limits::default(),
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
    /// matches can be filtered only by address, port and transport.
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
        self.then(Member::Module(Box::new(move |pipeline, setup| {
            Box::new(Linked::new(make(pipeline), setup))
        })))
    }

    /// Adds a module that sends the flows that pass `filter` to [the dump](Self::dump), from their first
    /// packets on. It keeps up to 64 KiB of those for each flow until the [filter](Self::filter) is decided.
    pub fn dump_flows(self, filter: &str) -> Self {
        self.then(Member::Dump(filter.into()))
    }

    fn then(mut self, member: Member) -> Self {
        self.modules.push(member);
        self.sinks.modules.push(Default::default());
        self
    }

    /// Adds a parser, which is tried before the earlier ones and replaces any with the same name.
    /// `make` is called for each pipeline.
    pub fn parser<P: Parser>(self, mut make: impl FnMut() -> P + Send + 'static) -> Self {
        self.protocol(Description::of_parser::<P>(), Box::new(move || Box::new(Pooled::new(make()))))
    }

    /// Adds a protocol that is only recognised, in the same way.
    pub fn detector(self, detector: Detector) -> Self {
        let detector = Arc::new(detector);
        self.protocol(
            Description::of_detector(detector.protocol, detector.sequel),
            Box::new(move || Box::new(detector.clone())),
        )
    }

    fn protocol(mut self, description: Description, make: ParserFactory) -> Self {
        self.parsers.retain(|(earlier, _)| earlier.name != description.name);
        self.parsers.insert(0, (description, make));
        self
    }

    /// Also labels flows by L7-filter patterns. The first that matches is the flow's
    /// [pattern](Flow::pattern), and its protocol too unless a parser or detector recognises it.
    pub fn l7_patterns(self, patterns: &L7Patterns) -> Self {
        Self { l7_patterns: Some(patterns.clone()), ..self }
    }

    /// The names of the parsers' and detectors' protocols.
    pub fn protocols(&self) -> impl Iterator<Item = &'static str> + '_ {
        self.parsers.iter().rev().map(|(described, _)| described.name)
    }

    /// The types of the parsers' events.
    #[doc(hidden)]
    pub fn event_types(&self) -> impl Iterator<Item = &'static str> + '_ {
        let parsers = self.parsers.iter().rev().map(|(described, _)| described);
        parsers
            .filter(|parser| parser.message.is_some() && parser.event_name == parser.name)
            .map(|parser| parser.name)
    }

    /// Sets the number of pipelines, from 1 to 256. The default suits the source and the usable cores.
    pub fn pipelines(self, count: usize) -> Self {
        Self { pipelines: Some(count), ..self }
    }

    /// Sets how flows reach the pipelines.
    pub fn dispatch(self, dispatch: Dispatch) -> Self {
        Self { dispatch, ..self }
    }

    /// Whether each thread is pinned to one of the cores that the caller may use. The default is yes.
    /// Pinning happens on Linux, and only if every thread can have a core to itself.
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

    /// Whether equal five-tuples in different VLANs are different flows. The default is no.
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

    /// Inspects only share `index` of `count` of the flows, where `index` counts from 1. Sensors that see the
    /// same packets and have the same options split the flows between them, in this and any later release.
    pub fn shard(self, index: usize, count: usize) -> Self {
        Self { shard: (index, count), ..self }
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
        Self { period: period.as_secs().max((!period.is_zero()).into()), ..self }
    }

    /// A handle for reading the totals while [the run](Self::run) goes on.
    pub fn monitor(&mut self) -> Monitor {
        self.monitor.get_or_insert_with(Monitor::new).clone()
    }

    /// Sets the link type of the frames that [`Pipeline::feed`] gets. The default is Ethernet.
    pub fn link_type(self, link: LinkType) -> Self {
        Self { link, ..self }
    }

    /// Sends what modules write to `writer`, in the same order for any number of pipelines.
    /// The writes are vectored and large, so a file needs no buffer. Without a writer they are discarded.
    pub fn output(mut self, writer: impl Write + Send + 'static) -> Self {
        self.sinks.set_output(Box::new(writer));
        self
    }

    /// Sends the packets that get [`Verdict::Dump`](crate::Verdict::Dump) to `writer`, as a pcap file.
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

    /// Runs the pipelines on threads of their own until `source` ends, or the run is [stopped](Self::stop_on).
    pub fn run(self, source: impl Source) -> Result<Report, Error> {
        let (report, failure) = self.run_keeping_totals(source);
        failure.map_or(Ok(report), Err)
    }

    /// The same as [`run`](Self::run), but a failure comes with the totals of what was read before it.
    pub fn run_keeping_totals(self, source: impl Source) -> (Report, Option<Error>) {
        crate::run::run(self, source.into_origin())
    }

    /// Makes one pipeline to feed from your own loop. No thread is started.
    pub fn into_pipeline(self) -> Result<Pipeline, Error> {
        Pipeline::new(self)
    }

    /// Frees what modules are made from, such as rules that a reload will replace.
    pub(crate) fn forget_modules(&mut self) {
        self.modules.clear();
    }

    pub(crate) fn front(&self, share: Share) -> Front {
        let verify_checksums = self.verifies_checksums.unwrap_or(self.policy.is_inline);
        Front::new(
            Decoder { verify_checksums, ..self.decoder },
            self.limits.fragment_bytes,
            share,
            Share { index: self.shard.0 - 1, count: self.shard.1 },
        )
    }

    fn vocabulary(&self) -> Result<Vocabulary, Error> {
        let place = |name: &str| self.parsers.iter().position(|(described, _)| described.name == name);
        let resolve = |(described, _): &(Description, _)| {
            let (protocol, event) = (Label::new(described.name)?, Label::new(described.event_name)?);
            let (sequel, only) = match described.sequel {
                Sequel::Only(name) => {
                    place(name).map_or((Sequel::Nothing, None), |place| (described.sequel, Some(place as u8)))
                }
                sequel => (sequel, None),
            };
            Ok(Description { protocol, event, sequel, only, ..described.clone() })
        };
        let patterns = self.l7_patterns.iter().flat_map(L7Patterns::names).map(Label::new);
        Ok(Vocabulary {
            parsers: self.parsers.iter().map(resolve).collect::<Result<_, Error>>()?,
            patterns: patterns.collect::<Result<_, _>>()?,
        })
    }

    /// Checks the settings and the engine's own filters, as starting it does.
    pub fn check(&self) -> Result<(), Error> {
        let within =
            |what: &str, count: usize, least: usize, most: usize| match (least..=most).contains(&count) {
                true => Ok(()),
                false => Err(Error::Config(format!(
                    "the number of {what} must be from {least} to {most}, not {count}"
                ))),
            };
        within("pipelines", self.pipelines.unwrap_or(1), 1, MAX_PIPELINES)?;
        within("flows", self.limits.flows, 1, MAX_FLOWS)?;
        within("modules", self.modules.len(), 0, MAX_PLUGINS)?;
        within("protocols", self.parsers.len(), 0, MAX_PLUGINS)?;
        within("shards", self.shard.1, 1, if self.policy.is_inline { 1 } else { MAX_SHARDS })?;
        within("this shard", self.shard.0, 1, self.shard.1)?;
        let vocabulary = self.vocabulary()?;
        let dumps = self
            .modules
            .iter()
            .filter_map(|member| if let Member::Dump(filter) = member { Some(filter) } else { None });
        Ok(self.filters.iter().chain(dumps).try_for_each(|text| Filter::default().add(text, &vocabulary))?)
    }

    /// Makes one pipeline's modules and parsers here, and returns what builds the rest on its own thread,
    /// where its memory is then local.
    pub(crate) fn worker<O: Outlet>(
        &mut self,
        share: Share,
    ) -> Result<impl FnOnce(O) -> Result<Worker<O>, Error> + Send + use<O>, Error> {
        let vocabulary = self.vocabulary()?;
        let limits = Limits {
            flows: self.limits.flows.div_ceil(share.count),
            reorder_bytes: self.limits.reorder_bytes / share.count,
            unacked_bytes: self.limits.unacked_bytes / share.count,
            replies_per_second: self.limits.replies_per_second.div_ceil(share.count),
            parser_bytes: self.limits.parser_bytes / share.count,
            look_back_bytes: self.limits.look_back_bytes / share.count,
            dump_bytes: self.limits.dump_bytes / share.count,
            ..self.limits.clone()
        };
        let mut modules: Vec<Box<dyn Link>> = Vec::new();
        let patterns = vocabulary.patterns.iter().filter_map(|label| label.name());
        let (protocols, is_dry_run): (Vec<&str>, _) =
            (self.protocols().chain(patterns).collect(), self.policy.is_dry_run);
        for ((link, member), common) in (0..=u8::MAX).zip(&mut self.modules).zip(&mut self.sinks.modules) {
            modules.push(match member {
                Member::Module(make) => {
                    let mut setup = Setup {
                        limits: &limits,
                        is_dry_run,
                        is_inline: self.policy.is_inline,
                        protocols: &protocols,
                        refusal: None,
                        link,
                        common,
                    };
                    let module = make(share.index, &mut setup);
                    setup.refusal.map_or_else(
                        || Gate::guard(module, &self.filters, &vocabulary),
                        |refusal| Err(Error::Module(refusal)),
                    )?
                }
                Member::Dump(filter) => Box::new(FlowDump::new(
                    self.filters.iter().chain([&*filter]),
                    &vocabulary,
                    limits.dump_bytes,
                )?),
            });
        }
        let l7_patterns = self.l7_patterns.clone();
        let parsers: Vec<Box<dyn AnyParser>> = self.parsers.iter_mut().map(|(_, make)| make()).collect();
        let (venue, policy) = (Venue { match_on: self.match_on, pipeline: share.index }, self.policy);
        let budget = Budget::new(limits.parser_bytes);
        let settings =
            Settings { limits, seed: self.seed, dumps: self.sinks.has_dump(), period: self.period };
        Ok(move |outlet| {
            let chain = Chain::new(modules, &vocabulary.parsers, venue, policy)?;
            let classifier = l7_patterns
                .map(|patterns| Classifier::new(patterns, vocabulary.patterns, venue))
                .transpose()?;
            let app = AppLayer::new(parsers, vocabulary.parsers, classifier, budget)?;
            Worker::new(chain, app, settings, outlet)
        })
    }
}
