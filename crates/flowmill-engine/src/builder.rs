//! Describing an engine, and making its pipelines.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use flowmill_capture::Source;
use flowmill_match::Patterns;
use flowmill_packet::{Decoder, HashSeed, LinkType};

use crate::api::subscription::{Callback, OnFlowEnd, OnMatch, OnMessage};
use crate::stages::app::AppLayer;
use crate::stages::chain::{Chain, Link, Linked};
use crate::stages::front::{Front, Share};
use crate::stages::output::Sinks;
use crate::stages::parsers::{AnyParser, Pooled};
use crate::stages::worker::{Outlet, Worker};
use crate::{Dispatch, Error, Flow, Limits, Match, MatchOn, Message, Module, Parser, Pipeline, Report};

const MAX_PIPELINES: usize = 256;
const MAX_FLOWS: usize = 1 << 28;
/// Modules and parsers are numbered with a byte each.
const MAX_PLUGINS: usize = 255;

type Factory<T> = Box<dyn FnMut(usize) -> Box<T>>;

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
    decoder: Decoder,
    limits: Limits,
    match_on: MatchOn,
    modules: Vec<Factory<dyn Link>>,
    /// In the order in which they are tried.
    parsers: Vec<(&'static str, Factory<dyn AnyParser>)>,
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
            decoder: Decoder::default(),
            limits: Limits::default(),
            match_on: MatchOn::default(),
            modules: Vec::new(),
            parsers: Vec::new(),
        }
    }

    /// Calls `callback` for each message of type `M`, on the thread of the flow's pipeline.
    pub fn on<M: Message>(self, callback: impl Fn(&Flow, &M) + Send + Sync + 'static) -> Self {
        let callback: Callback<M> = Arc::new(callback);
        self.module(move |_| OnMessage(callback.clone()))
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
    pub fn module<M: Module>(mut self, mut make: impl FnMut(usize) -> M + 'static) -> Self {
        self.modules.push(Box::new(move |pipeline| Box::new(Linked::new(make(pipeline)))));
        self
    }

    /// Adds a parser, which is tried before the earlier ones and replaces any with the same name.
    /// `make` is called for each pipeline.
    pub fn parser<P: Parser>(mut self, mut make: impl FnMut() -> P + 'static) -> Self {
        self.parsers.retain(|(name, _)| *name != P::PROTOCOL);
        self.parsers.insert(0, (P::PROTOCOL, Box::new(move |_| Box::new(Pooled::new(make())))));
        self
    }

    /// The names of the parsers' protocols.
    pub fn protocols(&self) -> impl Iterator<Item = &'static str> + '_ {
        self.parsers.iter().rev().map(|(name, _)| *name)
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

    /// Whether packets with a wrong IPv4, TCP, UDP or ICMP checksum are skipped. The default is no,
    /// because offloading leaves checksums wrong in most captures.
    pub fn verify_checksums(mut self, verify: bool) -> Self {
        self.decoder.verify_checksums = verify;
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
    pub fn dump(mut self, writer: impl Write + Send + 'static) -> Self {
        self.sinks.set_dump(Box::new(writer));
        self
    }

    /// Ends the run early once `flag` is set: every flow is flushed and every output written.
    pub fn stop_on(self, flag: Arc<AtomicBool>) -> Self {
        Self { stop: flag, ..self }
    }

    /// Runs the pipelines on threads of their own until `source` ends.
    pub fn run(self, source: impl Source) -> Result<Report, Error> {
        crate::run::run(self, source)
    }

    /// Makes one pipeline to feed from your own loop. No thread is started.
    pub fn into_pipeline(self) -> Result<Pipeline, Error> {
        Pipeline::new(self)
    }

    pub(crate) fn front(&self, share: Share) -> Front {
        Front::new(self.decoder, self.limits.fragment_bytes, share)
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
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
        within("parsers", self.parsers.len(), 0, MAX_PLUGINS)
    }

    /// Makes one pipeline's modules and parsers here, and returns what builds the rest on its own thread,
    /// where its memory is then local.
    pub(crate) fn worker<O: Outlet + Send>(
        &mut self,
        share: Share,
        outlet: O,
    ) -> impl FnOnce() -> Result<Worker<O>, Error> + Send + use<O> {
        let modules: Vec<Box<dyn Link>> = self.modules.iter_mut().map(|make| make(share.index)).collect();
        let parsers: Vec<Box<dyn AnyParser>> =
            self.parsers.iter_mut().map(|(_, make)| make(share.index)).collect();
        let limits = Limits {
            flows: self.limits.flows.div_ceil(share.count),
            reorder_bytes: self.limits.reorder_bytes / share.count,
            ..self.limits.clone()
        };
        let (seed, match_on, dumps) = (self.seed, self.match_on, self.sinks.has_dump());
        move || {
            let chain = Chain::new(modules, &parsers, match_on)?;
            let app = AppLayer::new(parsers)?;
            Ok(Worker::new(chain, app, &limits, seed, dumps, outlet))
        }
    }
}
