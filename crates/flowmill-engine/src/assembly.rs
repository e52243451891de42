//! Checking what a builder describes, and making the parts of a run from it.

use std::sync::Arc;

use flowmill_capture::PcapFile;
use flowmill_core::Setup;
use flowmill_core::internal::{Label, Sequel};
use flowmill_core::{Error, Limits};
use flowmill_match::L7Patterns;
use flowmill_packet::{Decoder, HashSeed, LinkType};

use crate::app::{AppLayer, Classifier, DynParser};
use crate::builder::{Builder, ChainEntry};
use crate::filter::{Filter, FlowDump, Gate};
use crate::ingress::{
    Balancer, FragmentJoiner, FrameTriage, PacketDecoder, Redirects, Router, Shard, Share, SharedReader,
    Steering,
};
use crate::modules::{Chain, DynModule, MatcherConfig, Services};
use crate::options::{Dispatch, MatchOn};
use crate::output::Outlet;
use crate::pipeline::Worker;
use crate::policy::Policy;
use crate::protocol::{Protocol, ProtocolId, Vocabulary};

const MAX_PIPELINES: usize = 256;
const MAX_SHARDS: usize = 1 << 16;
const MAX_FLOWS: usize = 1 << 28;
/// Modules and parsers are numbered with a byte each.
const MAX_PLUGINS: usize = 255;

impl Builder {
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
        let dumps = self.modules.iter().filter_map(|entry| match entry {
            ChainEntry::Dump(filter) => Some(filter),
            ChainEntry::Module(_) => None,
        });
        self.filters.iter().try_for_each(|text| Filter::default().add(text, &vocabulary))?;
        FlowDump::new(dumps, &vocabulary, 0).map(drop)
    }

    fn vocabulary(&self) -> Result<Vocabulary, Error> {
        let place = |name: &str| self.parsers.iter().position(|(protocol, _)| protocol.name == name);
        let resolve = |(protocol, _): &(Protocol, _)| {
            let (sequel, only_sequel) = match protocol.sequel {
                Sequel::Only(name) => place(name)
                    .map_or((Sequel::Nothing, None), |place| (protocol.sequel, Some(place as ProtocolId))),
                sequel => (sequel, None),
            };
            let label = Label::new(protocol.name)?;
            let event = Label::new(protocol.event_name)?;
            Ok(Protocol { label, event, sequel, only_sequel, ..protocol.clone() })
        };
        let patterns = self.l7_patterns.iter().flat_map(L7Patterns::names).map(Label::new);
        Ok(Vocabulary {
            protocols: self.parsers.iter().map(resolve).collect::<Result<_, Error>>()?,
            patterns: patterns.collect::<Result<_, _>>()?,
        })
    }

    pub(crate) fn steering(&self) -> Steering {
        let announces = self.parsers.iter().any(|(protocol, _)| protocol.expects_flows);
        if announces { self.steering.clone() } else { Steering::spreading_all() }
    }

    /// What chooses among so many `pipelines` for frames that need verdicts. It must be made before the pipelines.
    pub(crate) fn router(&mut self, pipelines: usize, is_symmetric: bool) -> Router {
        self.redirects = Arc::new(Redirects::new(pipelines, is_symmetric));
        Router { steering: self.steering(), redirects: self.redirects.clone(), seed: self.seed, pipelines }
    }

    pub(crate) fn decoder(&self) -> PacketDecoder {
        let verify_checksums = self.verifies_checksums.unwrap_or(self.policy.is_inline);
        let share = Share { index: self.shard.0 - 1, count: self.shard.1 };
        let shard = Shard { share, is_by_hosts: self.shards_by_hosts };
        PacketDecoder::new(Decoder { verify_checksums, ..self.decoder }, shard, self.seed)
    }

    /// The ingress of a run over captures.
    pub(crate) fn shared_reader(&self, file: PcapFile, pipelines: usize) -> SharedReader {
        let is_balanced = self.dispatch == Dispatch::Shortest && pipelines > 1;
        let balancer = is_balanced.then(|| Balancer::new(pipelines, &self.limits));
        SharedReader::new(
            file,
            pipelines,
            self.steering(),
            FragmentJoiner::new(self.limits.fragment_bytes),
            balancer,
        )
    }

    /// The ingress of one of the threads that take frames one at a time and join their fragments.
    pub(crate) fn triage(&self, link: LinkType, joiners: Share, accepts_offloaded: bool) -> FrameTriage {
        let mut decoder = self.decoder();
        decoder.accepts_offloaded = accepts_offloaded;
        FrameTriage::new(decoder, FragmentJoiner::new(self.limits.fragment_bytes), joiners, link, self.policy)
    }

    /// Makes one pipeline's modules and parsers.
    pub(crate) fn worker_parts(&mut self, share: Share) -> Result<WorkerParts, Error> {
        let vocabulary = self.vocabulary()?;
        let limits = part_of(&self.limits, share.count);
        let patterns = vocabulary.patterns.iter().filter_map(|label| label.name());
        let names: Vec<&'static str> = self.protocols().chain(patterns).collect();
        let mut modules: Vec<Box<dyn DynModule>> = Vec::new();
        for ((index, entry), common) in (0..=u8::MAX).zip(&mut self.modules).zip(&mut self.sinks.modules) {
            modules.push(match entry {
                ChainEntry::Module(make) => {
                    let mut setup = Setup {
                        limits: &limits,
                        is_dry_run: self.policy.is_dry_run,
                        is_inline: self.policy.is_inline,
                        has_device: self.match_on == MatchOn::Cuda,
                        protocols: &names,
                        refusal: None,
                        module: index,
                        common,
                    };
                    let module = make(share.index, &mut setup);
                    if let Some(refusal) = setup.refusal {
                        return Err(Error::Module(refusal));
                    }
                    Gate::guard(module, &self.filters, &vocabulary)?
                }
                ChainEntry::Dump(filter) => Box::new(FlowDump::new(
                    self.filters.iter().chain([&*filter]),
                    &vocabulary,
                    limits.dump_bytes,
                )?),
            });
        }
        Ok(WorkerParts {
            modules,
            parsers: self.parsers.iter_mut().map(|(_, make)| make()).collect(),
            vocabulary,
            l7_patterns: self.l7_patterns.clone(),
            matcher: MatcherConfig { match_on: self.match_on, pipeline: share.index },
            steering: self.steering(),
            policy: self.policy,
            limits,
            seed: self.seed,
            share,
            redirects: self.redirects.clone(),
            update_period: self.update_period,
            has_dump: self.sinks.has_dump(),
            reads_capture: self.reads_capture,
            interface: self.interface.as_deref().map_or(Ok(Label::NONE), Label::new)?,
        })
    }

    /// Frees what modules are made from, such as rules that a reload will replace.
    pub(crate) fn forget_modules(&mut self) {
        self.modules.clear();
    }
}

/// The limits of each of so many pipelines.
fn part_of(whole: &Limits, pipelines: usize) -> Limits {
    let mut part = whole.clone();
    part.flows = part.flows.div_ceil(pipelines);
    part.replies_per_second = part.replies_per_second.div_ceil(pipelines);
    part.held_packets /= pipelines;
    part.reorder_bytes /= pipelines;
    part.unacked_bytes /= pipelines;
    part.parser_bytes /= pipelines;
    part.look_back_bytes /= pipelines;
    part.dump_bytes /= pipelines;
    part
}

/// What a worker is assembled from. That is done on its own thread, so that its memory is local to its core.
pub(crate) struct WorkerParts {
    modules: Vec<Box<dyn DynModule>>,
    parsers: Vec<Box<dyn DynParser>>,
    vocabulary: Vocabulary,
    l7_patterns: Option<L7Patterns>,
    matcher: MatcherConfig,
    steering: Steering,
    policy: Policy,
    limits: Limits,
    seed: HashSeed,
    share: Share,
    redirects: Arc<Redirects>,
    update_period: u64,
    has_dump: bool,
    reads_capture: bool,
    interface: Label,
}

impl WorkerParts {
    pub(crate) fn assemble(self, outlet: Outlet) -> Result<Worker, Error> {
        let Vocabulary { protocols, patterns } = self.vocabulary;
        let mut services = Services { policy: self.policy, ..Services::default() };
        services.effects.is_dry_run = self.policy.is_dry_run;
        services.effects.reads_capture = self.reads_capture;
        services.effects.interface = self.interface;
        services.effects.wait_for_turn = outlet.turn_waiter();
        let chain = Chain::new(self.modules, &protocols, self.matcher, services)?;
        let classifier =
            self.l7_patterns.map(|l7| Classifier::new(l7, patterns, self.matcher)).transpose()?;
        let layer =
            AppLayer::new(self.parsers, protocols, classifier, self.steering, self.limits.parser_bytes)?;
        Worker::new(
            (chain, layer, outlet),
            &self.limits,
            (self.seed, self.share, self.redirects),
            self.update_period,
            self.has_dump,
        )
    }
}
