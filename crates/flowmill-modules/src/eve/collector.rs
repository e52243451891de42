//! The part of the event log that sits in the output stage.

use flowmill_core::internal::Alerted;
use flowmill_core::{Collector, Counts, Note};

use super::tunnels::TunnelLog;

/// The subject of a note on a flow that only rules with thresholds have matched. Its pipeline cannot know whether any of those
/// has become an alert. So the note's detail is the flow's event for the case that none has, and this is the other.
pub(super) struct EventIfAlerted {
    pub alerted: Alerted,
    pub text: Vec<u8>,
}

pub(super) struct LogCollector {
    pub tunnels: TunnelLog,
}

impl Collector for LogCollector {
    fn take(&mut self, note: &Note, out: &mut Vec<u8>) -> bool {
        match note.subject.as_deref().and_then(|subject| subject.downcast_ref()) {
            Some(EventIfAlerted { alerted, text }) if alerted.get() => {
                out.extend_from_slice(text);
                false
            }
            Some(_) => true,
            None => self.tunnels.take(note, out),
        }
    }

    fn count(&self, counters: &mut Counts) {
        self.tunnels.count(counters);
    }
}
