//! What the hooks of one pipeline leave for the engine besides their verdicts and their output.

use std::any::Any;
use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use flowmill_packet::FlowKey;

use crate::actions::{Alias, Request};
use crate::capture_ref::Captures;
use crate::counts::Counts;
use crate::error::Error;
use crate::file::FileStore;
use crate::flow::{Direction, Flow};
use crate::flow_flags::FlowFlags;
use crate::hold::Mailbox;
use crate::label::Label;
use crate::metrics::StreamMetrics;
use crate::order::OrderKey;

/// The anomaly of a connection whose second direction opens in another protocol than its first.
pub const PROTOCOL_MISMATCH: &str = "flow.protocol_mismatch";

/// By a flow's serial, the direction that has opened in another protocol than the flow's, and that protocol.
pub type Mismatches = HashMap<u64, (Direction, Label)>;

/// Whether a flow has had an alert.
#[derive(Clone, Default)]
pub enum Alerted {
    /// No rule that is not silent has matched it.
    #[default]
    No,
    /// Only rules with thresholds have. The output stage judges those, and sets this flag if it lets one through.
    IfAdmitted(Arc<AtomicBool>),
    /// It has had one.
    Yes,
}

impl Alerted {
    /// Notes a match. For one that `has_threshold`, it returns the flag that the output stage is to set, if that still matters.
    pub fn note_match(&mut self, has_threshold: bool) -> Option<Arc<AtomicBool>> {
        match self {
            _ if !has_threshold => *self = Self::Yes,
            Self::No => *self = Self::IfAdmitted(Arc::default()),
            _ => {}
        }
        if let Self::IfAdmitted(flag) = self { Some(flag.clone()) } else { None }
    }

    /// The answer. Where it hangs on a threshold, only a collector may ask, since the pipelines run ahead of that.
    pub fn get(&self) -> bool {
        match self {
            Self::No => false,
            Self::IfAdmitted(flag) => flag.load(Relaxed),
            Self::Yes => true,
        }
    }
}

/// What rules have made of a flow.
#[derive(Default)]
pub struct Findings {
    /// Whether it has had an alert.
    pub alerted: Alerted,
    /// The sids of the rules that have matched and are not silent, in order, if they are [kept](HookEffects::keeps_signatures).
    pub signatures: Vec<u32>,
    /// The tunnels around it that such a rule has matched.
    pub tunnels: Vec<(FlowKey, Alerted)>,
    /// Whether a `pass` rule has let the rest of it go.
    pub is_passed: bool,
    /// The latest transactions whose events a `config` rule has turned off.
    pub unlogged: VecDeque<u32>,
    /// The `metadata` of its events in JSON: its bits, integers and variables.
    pub memory: Vec<u8>,
}

impl Findings {
    /// Whether one of the tunnels around the flow has had an alert through it.
    pub fn of_tunnel(&mut self, key: FlowKey) -> &mut Alerted {
        let place = self.tunnels.iter().position(|tunnel| tunnel.0 == key).unwrap_or_else(|| {
            self.tunnels.push((key, Alerted::No));
            self.tunnels.len() - 1
        });
        &mut self.tunnels[place].1
    }
}

/// What the engine knows of a flow beyond its [`Flow`], for its event. The arrays are indexed by side.
#[derive(Clone, Copy, Default)]
pub struct FlowProgress {
    /// Those of its latest protocol, if that is parsed.
    pub transactions: u32,
    /// Whether bytes are missing within the stream.
    pub has_gap: [bool; 2],
    /// Whether the side has sent a FIN, and its peer has acknowledged that.
    pub is_fin_acknowledged: [bool; 2],
    /// Whether a reset has ended the connection.
    pub is_reset: bool,
}

/// What a parser has left for that of a related flow.
pub type Announcement = Option<Arc<dyn Any + Send + Sync>>;

/// Where a related flow comes from.
pub struct Parent {
    /// The flow that has announced it, as that was then.
    pub flow: Flow,
    /// What that flow's parser has left for it.
    pub note: Announcement,
}

/// The state behind the methods of a [`Context`](crate::Context).
#[derive(Default)]
pub struct HookEffects {
    /// Whether verdicts are only counted.
    pub is_dry_run: bool,
    /// What modules and parsers have counted.
    pub counters: Counts,
    /// The alerts that needed no collector.
    pub alerts: u64,
    /// The first failure of a module.
    pub failure: Option<Error>,
    /// If a module has reached a limit in the present step, whether that matters to its verdicts.
    pub past_limit: Option<bool>,
    /// For each open related flow, by its serial.
    pub parents: HashMap<u64, Parent>,
    /// The open flows with a [`PROTOCOL_MISMATCH`].
    pub mismatches: Mismatches,
    /// That of the flow whose end or update the modules are being told of.
    pub progress: FlowProgress,
    /// What parsers open their files from.
    pub files: FileStore,
    /// By serial, for the open flows that rules have matched.
    pub findings: HashMap<u64, Findings>,
    /// Whether the dump chooses flows by their alerts.
    pub keeps_signatures: bool,
    /// By slot, the VLAN ids of each flow's first packet, up to the last slot that has had any. Unused places are `None`.
    pub vlans: Vec<[Option<u16>; 3]>,
    /// Whether packets are numbered as in their capture.
    pub reads_capture: bool,
    /// Where packets on the wire come from, if that has a name.
    pub interface: Label,
    /// It waits until all other pipelines have passed a key. One pipeline, or a live run, has none.
    pub wait_for_turn: Option<Box<dyn Fn(OrderKey) + Send>>,
    /// The captures that modules may refer to.
    pub captures: Captures,
    /// What a device has found in the present batch.
    pub prefiltered: Prefiltered,
    /// What hooks have asked for in the present step.
    pub requests: Vec<Request>,
    /// The number of holds so far.
    pub holds: u64,
    /// Where their decisions go, if packets can wait.
    pub mailbox: Option<Mailbox>,
    /// Whether any module has ever withheld a piece of a body.
    pub has_withheld: bool,
    /// By slot, for the flows that are translated.
    pub aliases: Vec<Option<Alias>>,
    /// By slot and by side, if a module wants them.
    pub tcp_metrics: Vec<[StreamMetrics; 2]>,
    /// The serial of a flow, and the flags for those of its ends that a module wants told of a drop.
    rejection: Option<(u64, FlowFlags)>,
}

impl HookEffects {
    /// What rules have made of `flow`, if any has matched.
    #[inline]
    pub fn findings_of(&self, flow: &Flow) -> Option<&Findings> {
        if self.findings.is_empty() { None } else { self.findings.get(&flow.serial) }
    }

    /// The direction of `flow` that has opened in another protocol than the flow's, and that protocol.
    #[inline]
    pub fn mismatch_of(&self, flow: &Flow) -> Option<(Direction, Label)> {
        if self.mismatches.is_empty() { None } else { self.mismatches.get(&flow.serial).copied() }
    }

    /// Forgets a flow that has ended.
    #[inline]
    pub fn forget(&mut self, flow: &Flow) {
        self.files.forget(flow);
        if !self.parents.is_empty() {
            self.parents.remove(&flow.serial);
        }
        if !self.mismatches.is_empty() {
            self.mismatches.remove(&flow.serial);
        }
        if !self.findings.is_empty() {
            self.findings.remove(&flow.serial);
        }
    }

    pub(crate) fn reject(&mut self, flow: &Flow, direction: Direction) {
        let flags = self.take_rejection(flow) | FlowFlags::rejected(flow.side(direction));
        self.rejection = Some((flow.serial, flags));
    }

    /// The flags for the ends of `flow` that have been rejected since the last call.
    pub fn take_rejection(&mut self, flow: &Flow) -> FlowFlags {
        match self.rejection.take() {
            Some((serial, flags)) if serial == flow.serial => flags,
            _ => FlowFlags::empty(),
        }
    }
}

/// The matches of the modules' prefilters in the payloads of the present packets, and of some that follow.
#[derive(Default)]
pub struct Prefiltered {
    /// In order, each packet's number with a module's place in the chain, and the range of their matches.
    pub payloads: Vec<((u64, u8), Range<usize>)>,
    /// Each pattern's id, and the offset after it.
    pub matches: Vec<(u32, u32)>,
}

impl Prefiltered {
    #[inline]
    pub(crate) fn of(&self, number: u64, module: u8) -> Option<&[(u32, u32)]> {
        let place = self.payloads.binary_search_by_key(&(number, module), |payload| payload.0).ok()?;
        Some(&self.matches[self.payloads[place].1.clone()])
    }

    /// Forgets the packets before `number`.
    pub fn forget_before(&mut self, number: u64) {
        self.payloads.retain(|payload| payload.0.0 >= number);
        let unused = self.payloads.iter().map(|payload| payload.1.start).min().unwrap_or(self.matches.len());
        self.matches.drain(..unused);
        for (_, range) in &mut self.payloads {
            *range = range.start - unused..range.end - unused;
        }
    }

    /// Forgets the packet `number`, whose payload has been changed.
    pub fn forget(&mut self, number: u64) {
        self.payloads.retain(|payload| payload.0.0 != number);
    }
}
