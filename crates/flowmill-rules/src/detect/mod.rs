//! The module that runs rules.
//!
//! Each hook works at once on the bytes that it is lent. `scan` finds the fast patterns in them, and so the candidates.
//! `packet`, `stream`, `message`, `body` and `file` decide what each candidate sees, with a `window` on earlier bytes, and the
//! `evaluator` tries it. The matches of a `step` become alerts and a verdict at its end.

mod asn1;
mod bits;
mod blocks;
mod body;
mod elephants;
mod evaluator;
mod file;
mod findings;
mod message;
mod packet;
mod requests;
mod scan;
mod search;
mod shared;
mod state;
mod step;
mod store;
mod stream;
mod tags;
mod texts;
mod tunnel;
mod window;

use std::any::Any;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use flowmill_core::{
    Body, Context, Data, Direction, FilePiece, Gap, Interest, Message, Module, Packet, Setup, StepEnd,
    Upcoming, Verdict,
};
use flowmill_modules::{Latest, Origin};
use flowmill_packet::simd::prefetch;

use crate::alert::{Alert, AlertWriter, Callback, Events, Reporter};
use crate::buffer::Buffer;
use crate::compile::Index;
use crate::{Rule, RuleSet};
use body::Content;
pub(crate) use findings::Variable;
pub(crate) use shared::Shared;
use state::{Detection, FlowState, Inspection, StepProgress};

/// The most bytes of bodies that are scanned for one packet, which only decompression can reach.
const MAX_STEP_BODY: usize = 64 << 20;
/// The limit on the alerts that wait for responses is that on look-back, divided by this.
const LOOK_BACK_PER_WAITING_BYTE: usize = 32;

/// Runs [rules](RuleSet) on every flow.
///
/// Alerts are `alert` events in the run's output (`Builder::output`), and the
/// [`Report`](flowmill_core::Report) counts them. Thresholds span all pipelines. Unless rules are
/// [enforced](Self::enforce), the event of an alert on a request waits up to two seconds to show the response.
#[must_use]
pub struct Ids {
    index: Latest<Index>,
    /// Until it is set, the engine's mode decides.
    is_enforcing: Option<bool>,
    events: Events,
    callback: Option<Callback>,
    certificate_folder: Option<PathBuf>,
    has_device: bool,
    detection: Detection,
}

impl Ids {
    /// A module whose `drop` rules drop if the engine is inline, and otherwise raise alerts.
    pub fn new<P>(rules: &RuleSet<P>) -> Self {
        Self::on(Latest::new(rules.index.clone()))
    }

    fn on(index: Latest<Index>) -> Self {
        Self {
            index,
            is_enforcing: None,
            events: Events::default(),
            callback: None,
            certificate_folder: None,
            has_device: false,
            detection: Detection::default(),
        }
    }

    /// Whether `drop` rules drop, whatever the engine's mode.
    pub fn enforce(self, is_enforcing: bool) -> Self {
        Self { is_enforcing: Some(is_enforcing), ..self }
    }

    /// Whether its events are written to the run's output, if it has one. The default is yes.
    pub fn events(self, are_written: bool) -> Self {
        self.events_if(|_| are_written)
    }

    /// The same for each of their types: `alert`, `drop` for a packet that a rule has dropped, and `packet` for one
    /// that a rule has tagged.
    pub fn events_if(mut self, is_written: impl Fn(&str) -> bool) -> Self {
        self.events.alerts = is_written("alert");
        self.events.drops = is_written("drop");
        self.events.packets = is_written("packet");
        self
    }

    /// Whether an alert has its packet's payload. The default is no, since that may hold passwords.
    pub fn payloads(mut self, are_logged: bool) -> Self {
        self.events.has_payloads = are_logged;
        self
    }

    /// Whether alerts and `packet` events have the whole frame. The default is no, for the same reason.
    pub fn frames(mut self, are_logged: bool) -> Self {
        self.events.has_frames = are_logged;
        self
    }

    /// Saves the certificates that rules with `tls.store` match in `folder`, which is created if need be. Each is saved once,
    /// as `FINGERPRINT.der`.
    pub fn save_certificates(self, folder: impl AsRef<Path>) -> std::io::Result<Self> {
        std::fs::create_dir_all(&folder)?;
        Ok(Self { certificate_folder: Some(folder.as_ref().into()), ..self })
    }

    /// Replaces the rules of this module and all of its clones, in running pipelines from the next second on.
    ///
    /// Flows keep their bits and the bytes that rules look back on, and thresholds their counts. Whoever lets
    /// go of the old rules last frees them, so keep a large set for a few seconds to spare the pipelines.
    pub fn reload<P>(&mut self, rules: &RuleSet<P>) {
        self.index.replace(rules.index.clone());
    }

    /// Gives each alert to `callback`. The calls come in packet order, on
    /// the thread that started the run or feeds the pipeline.
    pub fn on_alert(self, callback: impl Fn(&Alert<'_>) + Send + Sync + 'static) -> Self {
        Self { callback: Some(Arc::new(callback)), ..self }
    }

    /// Whether a limit that keeps a buffer which `is_meant` from the rules may keep a packet from being dropped.
    #[inline]
    fn drops_rest_on(&self, is_meant: impl Fn(Buffer) -> bool) -> bool {
        self.is_enforcing == Some(true) && self.index.stake.reads(is_meant)
    }

    /// Whether the present step may still scan these bytes of a body or a file.
    #[inline]
    fn has_room_for(&mut self, bytes: &[u8], cx: &mut Context<'_, Self>) -> bool {
        self.detection.workspace.step.body_bytes += bytes.len();
        let has_room = self.detection.workspace.step.body_bytes <= MAX_STEP_BODY;
        if !has_room {
            cx.count_limit("rules.body_limit", self.drops_rest_on(Buffer::is_body));
        }
        has_room
    }

    /// Lets `work` try rules on the flow, and carries out what their matches ask for.
    #[inline(always)]
    fn inspect(&mut self, cx: &mut Context<'_, Self>, work: impl FnOnce(&mut Inspection<'_>)) {
        work(&mut self.detection.open(&self.index, cx));
        if !self.detection.scratch.requests.is_empty() {
            self.detection.scratch.carry_out_requests(&self.index, self.certificate_folder.as_deref(), cx);
        }
    }

    /// Raises the alerts of a step, and returns its verdict.
    #[inline]
    fn conclude(&mut self, cx: &mut Context<'_, Self>) -> Verdict {
        self.detection.workspace.step = StepProgress::default();
        if std::mem::take(&mut self.detection.workspace.windows.blocks.was_full) {
            cx.count_limit("rules.look_back_limit", self.drops_rest_on(Buffer::is_bulk));
        }
        self.detection.scratch.conclude(&self.index, cx)
    }
}

impl Clone for Ids {
    fn clone(&self) -> Self {
        Self {
            is_enforcing: self.is_enforcing,
            events: self.events,
            callback: self.callback.clone(),
            certificate_folder: self.certificate_folder.clone(),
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
        let Index { stake, subscriptions, reads_streams, .. } = &**self.index;
        let mut interest = Interest::flows().protocols().datagrams().steps();
        interest.messages.extend(&subscriptions.messages);
        interest.heads.extend(&subscriptions.heads);
        if self.detection.scratch.awaits_responses() {
            interest.messages.extend(&subscriptions.heads);
        }
        interest.bodies.extend(&subscriptions.bodies);
        interest.files.extend(&subscriptions.files);
        interest.file_hashes = subscriptions.file_hashes;
        interest.updates.extend(&subscriptions.updates);
        interest.named_anomalies.extend(&subscriptions.anomalies);
        interest.packets = self.index.elephant_rate.is_some();
        if *reads_streams {
            interest = interest.streams().carried();
        }
        if self.index.rules.iter().any(Rule::uses_shared_tables) {
            interest = interest.in_packet_order();
        }
        if self.has_device
            && let Some(patterns) = self.index.prefilter()
        {
            interest = interest.prefilter(patterns);
        }
        if self.is_enforcing != Some(true) || !stake.has_drops {
            return interest.passively();
        }
        let mut at_stake = Interest::flows();
        at_stake.protocols = stake.needs_protocols;
        at_stake.messages.extend(&stake.messages);
        at_stake.files.extend(subscriptions.files.iter().filter(|_| stake.needs_files));
        interest.deciding_on(at_stake)
    }

    fn prepare(&mut self, setup: &mut Setup<'_>) {
        let is_dry_run = setup.is_dry_run;
        let shared = setup.shared::<Shared>();
        setup.collect(|| Reporter::new(is_dry_run, self.callback.clone(), shared));
        let waiting_bytes = setup.limits.look_back_bytes / LOOK_BACK_PER_WAITING_BYTE;
        let writer = AlertWriter::new(self.events, self.callback.is_some(), waiting_bytes);
        let is_enforcing = *self.is_enforcing.get_or_insert(setup.is_inline);
        self.has_device = setup.has_device;
        self.detection = Detection::new(&self.index, is_enforcing, writer, setup);
    }

    fn is_stale(&self) -> bool {
        self.index.is_stale()
    }

    fn refresh(&mut self, flows: &mut [FlowState]) {
        let old = self.index.refresh();
        self.detection.switch(&old, &self.index, flows);
    }

    #[inline]
    fn prefetch(&self, state: &FlowState, upcoming: Upcoming) {
        prefetch(&state.common);
        if upcoming.len > 0 {
            prefetch(&state.halves[upcoming.direction]);
        }
    }

    fn on_flow_start(&mut self, cx: &mut Context<'_, Self>) -> Verdict {
        if self.events.alerts || self.events.drops || self.events.packets {
            Origin::note_start(cx);
        }
        Verdict::Pass
    }

    fn on_packet(&mut self, cx: &mut Context<'_, Self>, packet: &Packet<'_>) -> Verdict {
        let direction = packet.direction();
        let is_elephant = &mut cx.state.common.bits.is_elephant[direction];
        if let Some(rate) = self.index.elephant_rate.filter(|_| !*is_elephant) {
            let len = packet.headers.len_without_tunnels(packet.wire_len, packet.fragments);
            *is_elephant = self.detection.scratch.elephants.exceeds(rate, cx.flow, direction, len.into());
        }
        Verdict::Pass
    }

    fn on_protocol(&mut self, cx: &mut Context<'_, Self>) -> Verdict {
        cx.state.common.bits.is_unidentified = cx.flow.protocol().is_none();
        Verdict::Pass
    }

    fn on_anomaly(&mut self, cx: &mut Context<'_, Self>, name: &'static str) -> Verdict {
        if let Some(direction) = cx.direction() {
            let transaction = cx.transaction();
            self.inspect(cx, |inspection| inspection.anomaly(name, direction, transaction));
        }
        Verdict::Pass
    }

    fn on_stream(&mut self, cx: &mut Context<'_, Self>, data: &Data<'_>) -> Verdict {
        let packet = cx.packet().filter(|_| data.is_whole_payload);
        self.inspect(cx, |inspection| inspection.stream(data, packet));
        Verdict::Pass
    }

    fn on_carried(&mut self, cx: &mut Context<'_, Self>, data: &Data<'_>) -> Verdict {
        self.inspect(cx, |inspection| inspection.carried(data));
        Verdict::Pass
    }

    fn on_gap(&mut self, cx: &mut Context<'_, Self>, gap: &Gap) -> Verdict {
        self.on_stream_end(cx, gap.direction)
    }

    fn on_stream_end(&mut self, cx: &mut Context<'_, Self>, direction: Direction) -> Verdict {
        self.inspect(cx, |inspection| inspection.break_stream(direction));
        Verdict::Pass
    }

    /// A datagram is tried before its message, so that the message's rules see the bits that it sets.
    fn on_datagram(&mut self, cx: &mut Context<'_, Self>, _: &Data<'_>) -> Verdict {
        if let Some(packet) = cx.packet() {
            self.inspect(cx, |inspection| inspection.packet(&packet));
        }
        Verdict::Pass
    }

    fn on_head(&mut self, cx: &mut Context<'_, Self>, message: &dyn Message, _: Direction) -> Verdict {
        if let Some(info) = cx.message {
            let packet = cx.packet();
            self.inspect(cx, |inspection| inspection.message(message, info, packet));
            self.detection.scratch.update_alerts(message, info, false, cx);
        }
        Verdict::Pass
    }

    /// Rules that have seen a message's heads are not tried on it again.
    fn on_message(&mut self, cx: &mut Context<'_, Self>, message: &dyn Message) -> Verdict {
        if let Some(info) = cx.message {
            if self.index.subscriptions.messages.contains(&(message as &dyn Any).type_id()) {
                let packet = cx.packet();
                self.inspect(cx, |inspection| inspection.message(message, info, packet));
            } else {
                self.detection.scratch.present_evidence = None;
            }
            self.detection.scratch.update_alerts(message, info, true, cx);
        }
        Verdict::Pass
    }

    fn on_timer(&mut self, cx: &mut Context<'_, Self>) -> Verdict {
        self.detection.scratch.writer.waiting.write_all(cx);
        Verdict::Pass
    }

    fn on_body(&mut self, cx: &mut Context<'_, Self>, body: &Body<'_>) -> Verdict {
        let Some((info, group)) = cx.message.and_then(|info| Some((info, self.index.bodies[info.role]?)))
        else {
            return Verdict::Pass;
        };
        let content = Content {
            bytes: body.bytes,
            offset_in_payload: body.offset_in_payload,
            message: Some((body.message, info)),
            file: None,
        };
        if body.is_last {
            self.inspect(cx, |inspection| inspection.body(body.direction).end(&content));
        } else if self.has_room_for(body.bytes, cx) {
            self.inspect(cx, |inspection| inspection.body(body.direction).take(&content, info.role, group));
        }
        Verdict::Pass
    }

    fn on_file(&mut self, cx: &mut Context<'_, Self>, piece: &FilePiece<'_>) -> Verdict {
        if let Some(info) = cx.message.filter(|_| piece.is_last || self.has_room_for(piece.bytes, cx)) {
            self.inspect(cx, |inspection| inspection.file(piece, info));
        }
        Verdict::Pass
    }

    fn on_step_end(&mut self, cx: &mut Context<'_, Self>, end: &StepEnd) -> Verdict {
        let StepProgress { has_tried_packet, has_streamed, .. } = self.detection.workspace.step;
        if let Some(packet) = cx.packet().filter(|_| end.is_inspected && !has_tried_packet) {
            self.inspect(cx, |inspection| inspection.packet(&packet));
        }
        // A connection that idles between exchanges should hold no bytes. But a sender can make anything look like
        // the end of an exchange, so that must not hide what a rule would drop.
        if has_streamed
            && end.is_between_messages
            && self.index.protocol(cx.flow).is_some_and(|protocol| protocol.has_exchanges)
            && !self.drops_rest_on(|buffer| buffer == Buffer::Payload)
        {
            self.inspect(cx, |inspection| {
                Direction::BOTH.into_iter().for_each(|direction| inspection.rest_stream(direction));
            });
        }
        self.conclude(cx)
    }

    fn on_flow_end(&mut self, cx: &mut Context<'_, Self>) {
        self.inspect(cx, |inspection| {
            for direction in Direction::BOTH {
                inspection.body(direction).end(&Content::default());
                inspection.break_stream(direction);
            }
            inspection.forget_files();
        });
        self.conclude(cx);
        self.detection.scratch.writer.waiting.write_all(cx);
        self.detection.scratch.end_flow(cx.flow);
    }
}
