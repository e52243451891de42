//! The module that runs rules.
//!
//! It works in two stages. As traffic comes, `submit` hands the matcher all that rules may look at. When a
//! batch is done, `apply` goes through it in the same order, and has `judge` try the rules whose fast
//! patterns were found. Only the second stage knows bits and windows, so the results do not depend on how
//! long a batch takes. `alert` formats the matches, and has the output stage apply their thresholds.

mod alert;
mod apply;
mod bits;
mod body;
mod judge;
mod screen;
mod stream;
mod submit;
mod threshold;
mod window;

use std::fmt;
use std::sync::Arc;

use flowmill_core::staged::{Preview, Scanned, Setup};
use flowmill_core::{Body, Context, Data, Direction, Gap, Interest, Module, Packet, Verdict};
use flowmill_match::device::Walker;
use flowmill_modules::Latest;
use flowmill_proto::http::HttpExchange;

use crate::groups::Index;
use crate::{Rule, Rules, extract};
pub use alert::Alert;
pub(crate) use alert::LOGGED;
use alert::{AlertWriter, Callback, Reporter};
use apply::{Applier, Progress};
use submit::{Submitted, Submitter};

/// Runs [`Rules`] on every flow.
///
/// Alerts are `alert` events in [the run's output](flowmill_engine::Builder::output), and the
/// [`Report`](flowmill_core::Report) counts them. Thresholds span all pipelines.
#[must_use]
pub struct Ids {
    index: Latest<Index>,
    /// Until it is set, the engine's mode decides.
    is_enforcing: Option<bool>,
    writes_events: bool,
    callback: Option<Callback>,
    submitter: Submitter,
    applier: Applier,
    /// The inputs that are left of a batch that a device has screened.
    unapplied: usize,
}

/// What [`Ids`] keeps for each flow.
#[derive(Default)]
pub struct FlowState {
    submitted: Submitted,
    progress: Progress,
}

impl Ids {
    /// A module whose `drop` rules drop if the engine is inline, and otherwise raise alerts.
    pub fn new(rules: &Rules) -> Self {
        Self::on(Latest::new(rules.index.clone()))
    }

    fn on(index: Latest<Index>) -> Self {
        Self {
            index,
            is_enforcing: None,
            writes_events: true,
            callback: None,
            submitter: Submitter::default(),
            applier: Applier::default(),
            unapplied: 0,
        }
    }

    /// Whether `drop` rules drop, whatever the engine's mode. A packet then gets its verdict after its rules, which makes batches smaller.
    pub fn enforce(self, is_enforcing: bool) -> Self {
        Self { is_enforcing: Some(is_enforcing), ..self }
    }

    /// Whether alerts are written to the run's output, if it has one. The default is yes.
    pub fn events(self, writes_events: bool) -> Self {
        Self { writes_events, ..self }
    }

    /// Replaces the rules of this module and all of its clones, in running pipelines from the next second on.
    ///
    /// Flows keep their bits and the bytes that rules look back on, and thresholds their counts. Whoever lets
    /// go of the old [`Rules`] last frees them, so keep a large set for a few seconds to spare the pipelines.
    pub fn reload(&mut self, rules: &Rules) {
        self.index.replace(rules.index.clone());
    }

    /// Gives each alert to `callback`. The calls come in packet order, on
    /// the thread that started the run or feeds the pipeline.
    pub fn on_alert(self, callback: impl Fn(&Alert<'_>) + Send + Sync + 'static) -> Self {
        Self { callback: Some(Arc::new(callback)), ..self }
    }
}

impl Clone for Ids {
    fn clone(&self) -> Self {
        Self {
            is_enforcing: self.is_enforcing,
            writes_events: self.writes_events,
            callback: self.callback.clone(),
            ..Self::on(self.index.clone())
        }
    }
}

impl fmt::Debug for Ids {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Ids({} rules)", self.index.rules.len())
    }
}

impl Module for Ids {
    type FlowState = FlowState;
    const NAME: &'static str = "rules";

    fn interest(&self) -> Interest {
        let Index { stake, sets, wanted, bodies, reads_streams, .. } = &**self.index;
        let decides = self.is_enforcing == Some(true) && stake.has_drops;
        let mut interest = Interest::flows().protocols().scans(sets, decides);
        interest =
            extract::ask_for(interest, |is_meant| wanted.iter().any(|buffers| buffers.has_any(is_meant)));
        if *bodies != [None; 2] {
            interest = interest.bodies::<HttpExchange>();
        }
        if *reads_streams {
            interest = interest.streams();
        }
        if self.index.rules.iter().any(Rule::uses_shared_tables) {
            interest = interest.in_packet_order();
        }
        if !decides {
            return interest.passively();
        }
        let at_stake = if stake.needs_protocols { Interest::flows().protocols() } else { Interest::flows() };
        interest.deciding_on(extract::ask_for(at_stake, |is_meant| stake.reads(is_meant)))
    }

    fn prepare(&mut self, setup: &mut Setup<'_>) {
        let is_dry_run = setup.is_dry_run;
        setup.collect(|| Reporter::new(is_dry_run, self.callback.clone()));
        let writer = AlertWriter::new(self.writes_events, self.callback.is_some());
        self.applier =
            Applier::new(&self.index, *self.is_enforcing.get_or_insert(setup.is_inline), writer, setup);
    }

    fn is_stale(&self) -> bool {
        self.index.is_stale()
    }

    fn refresh(&mut self, flows: &mut [FlowState]) {
        let old = self.index.refresh();
        self.applier.switch(&old, &self.index, flows.iter_mut().map(|flow| &mut flow.progress));
    }

    fn on_stream(&mut self, cx: &mut Context<'_, Self>, data: &Data<'_>) -> Verdict {
        self.submitter.stream(&self.index, cx, data);
        Verdict::Pass
    }

    fn on_gap(&mut self, cx: &mut Context<'_, Self>, gap: &Gap) -> Verdict {
        self.submitter.break_stream(cx, gap.direction);
        Verdict::Pass
    }

    fn on_stream_end(&mut self, cx: &mut Context<'_, Self>, direction: Direction) -> Verdict {
        self.submitter.break_stream(cx, direction);
        Verdict::Pass
    }

    fn on_preview(&mut self, cx: &mut Context<'_, Self>, preview: &Preview<'_>) -> Verdict {
        self.submitter.message(&self.index, cx, preview);
        Verdict::Pass
    }

    fn on_body(&mut self, cx: &mut Context<'_, Self>, body: &Body<'_>) -> Verdict {
        self.submitter.body(&self.index, self.is_enforcing == Some(true), cx, body);
        Verdict::Pass
    }

    fn on_packet_end(&mut self, cx: &mut Context<'_, Self>, packet: &Packet<'_>) {
        self.submitter.packet(&self.index, cx, packet);
    }

    fn on_batch(&mut self, scanned: Scanned<'_>, walker: &mut Walker) {
        self.unapplied = scanned.clone().count();
        self.applier.screen(&self.index, self.submitter.parts.iter().copied(), scanned, walker);
    }

    fn on_scanned(&mut self, cx: &mut Context<'_, Self>, scanned: Scanned<'_>) -> Verdict {
        let (parts, count) = (&mut self.submitter.parts, scanned.clone().count());
        let verdict = self.applier.step(&self.index, cx, parts.range(..count).copied(), scanned);
        parts.drain(..count);
        if self.unapplied > 0 {
            self.unapplied -= count;
            if self.unapplied == 0 {
                // Other bytes will have those addresses.
                self.applier.room.searcher.known.clear();
            }
        }
        verdict
    }

    fn on_flow_end(&mut self, cx: &mut Context<'_, Self>) {
        self.applier.end_flow(&self.index, cx);
    }
}
