//! The events of alerts that wait for the rest of their transactions.
//!
//! A rule matches a request as soon as that is there, but an analyst also wants to see how it was answered. So a sensor that
//! only watches keeps the event until the transaction is whole, or for two seconds at most. Thresholds and callbacks do not wait.

use std::ops::Range;
use std::time::Duration;

use flowmill_core::internal::{Label, MessageInfo};
use flowmill_core::{Context, Module};
use foldhash::HashMap;

use super::Ticket;

/// A flow's events wait until the clock has passed so many whole seconds.
const WAIT_SECONDS: u64 = 2;
/// The most events that wait in one flow.
const MOST_IN_FLOW: usize = 64;
/// What an event costs besides its text.
const OVERHEAD: usize = 256;

/// One of a flow's transactions, by its type of event and its id.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Transaction(Label, u32);

impl Transaction {
    pub(crate) fn of(info: &MessageInfo) -> Self {
        Self(info.event, info.transaction)
    }
}

pub(super) struct WaitingEvent {
    transaction: Transaction,
    /// The line of JSON, and where its message is in that, without a final comma.
    text: Vec<u8>,
    evidence: Range<usize>,
    /// It has one if the output stage has judged its match by a threshold.
    pub ticket: Option<Ticket>,
}

impl WaitingEvent {
    /// The last members of the event in `text` must be its evidence. Their `evidence_len` includes a final comma, in whose
    /// place the event ends.
    pub(super) fn new(
        transaction: Transaction,
        text: Vec<u8>,
        evidence_len: usize,
        ticket: Option<Ticket>,
    ) -> Self {
        let end = text.len() - b"}\n".len();
        Self { transaction, evidence: end + 1 - evidence_len..end, text, ticket }
    }

    fn memory(&self) -> usize {
        self.text.len() + OVERHEAD
    }

    fn write(self, cx: &mut Context<'_, impl Module>) {
        match self.ticket {
            Some(ticket) => cx.note(ticket.for_event(), None, |out| out.extend(self.text)),
            None => cx.output.push(&self.text),
        }
    }
}

/// One pipeline's waiting events.
#[derive(Default)]
pub(crate) struct WaitingEvents {
    /// By the flows' serials, in the order of their matches.
    of_flows: HashMap<u64, Vec<WaitingEvent>>,
    bytes: usize,
    most_bytes: usize,
}

impl WaitingEvents {
    pub(super) fn new(most_bytes: usize) -> Self {
        Self { most_bytes, ..Self::default() }
    }

    /// Keeps an event, or writes it as it stands if there is no room.
    pub(super) fn add(&mut self, event: WaitingEvent, cx: &mut Context<'_, impl Module>) {
        let earlier = self.of_flows.get(&cx.flow.serial).map_or(0, Vec::len);
        if earlier == MOST_IN_FLOW || self.bytes + event.memory() > self.most_bytes {
            cx.count("rules.waiting_alert_limit");
            return event.write(cx);
        }
        if earlier == 0 {
            let into_second = Duration::from_nanos(cx.time.subsec_nanos().into());
            cx.wake_after(Duration::from_secs(WAIT_SECONDS) - into_second);
        }
        self.bytes += event.memory();
        self.of_flows.entry(cx.flow.serial).or_default().push(event);
    }

    /// Whether any event of the flow with this `serial` waits for `transaction`.
    #[inline]
    pub(crate) fn awaits(&self, serial: u64, transaction: Transaction) -> bool {
        let of_flow = || self.of_flows.get(&serial).into_iter().flatten();
        self.bytes > 0 && of_flow().any(|event| event.transaction == transaction)
    }

    /// Puts a later state of a transaction's message into its events. They are written if it `is_whole`, or if they have
    /// outgrown their room.
    pub(crate) fn update(
        &mut self,
        transaction: Transaction,
        evidence: &[u8],
        is_whole: bool,
        cx: &mut Context<'_, impl Module>,
    ) {
        let evidence = evidence.strip_suffix(b",").unwrap_or(evidence);
        let events = self.of_flows.get_mut(&cx.flow.serial).into_iter().flatten();
        for event in events.filter(|event| event.transaction == transaction) {
            self.bytes = self.bytes - event.evidence.len() + evidence.len();
            event.text.splice(event.evidence.clone(), evidence.iter().copied());
            event.evidence.end = event.evidence.start + evidence.len();
        }
        if !is_whole && self.bytes > self.most_bytes {
            cx.count("rules.waiting_alert_limit");
        } else if !is_whole {
            return;
        }
        self.write_if(|event| event.transaction == transaction, cx);
    }

    /// Writes all of a flow's events as they stand.
    #[inline]
    pub(crate) fn write_all(&mut self, cx: &mut Context<'_, impl Module>) {
        if self.bytes > 0 {
            self.write_if(|_| true, cx);
        }
    }

    fn write_if(&mut self, is_due: impl Fn(&WaitingEvent) -> bool, cx: &mut Context<'_, impl Module>) {
        let Some(events) = self.of_flows.get_mut(&cx.flow.serial) else { return };
        for event in events.extract_if(.., |event| is_due(event)) {
            self.bytes -= event.memory();
            event.write(cx);
        }
        if events.is_empty() {
            self.of_flows.remove(&cx.flow.serial);
        }
    }
}
