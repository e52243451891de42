//! A verdict that another thread gives later.

use std::fmt;
use std::sync::Arc;
use std::sync::mpsc::Sender;

use crate::module::Verdict;

/// The right to decide on a flow whose packets [wait](crate::Context::hold). It can be sent to any thread.
///
/// If it is dropped without a decision, the hold's default applies at once. A decision that comes after the timeout
/// or the flow's end does nothing.
#[must_use = "dropping it ends the hold with its default"]
pub struct Hold {
    id: u64,
    /// It is taken with the decision. There is none where packets cannot wait.
    pipeline: Option<Mailbox>,
}

/// How a hold has ended.
pub enum Decision {
    /// Its default applies.
    Default,
    /// This verdict does.
    Verdict(Verdict),
    /// The held packet's sender gets these bytes.
    Reply(Vec<u8>),
}

/// Where decisions reach a pipeline.
#[derive(Clone)]
pub struct Mailbox {
    /// It takes the id of each hold with its decision.
    pub decisions: Sender<(u64, Decision)>,
    /// It ends the sleep of the pipeline's thread.
    pub wake: Option<Arc<dyn Fn() + Send + Sync>>,
}

impl Hold {
    pub(crate) fn new(id: u64, pipeline: Option<Mailbox>) -> Self {
        Self { id, pipeline }
    }

    /// Ends the hold. With [`Verdict::Pass`] the packets go on, and a verdict that drops the flow falls on all of them.
    /// [`Verdict::DropPacket`] falls on the one that was present when the hold began.
    pub fn resolve(mut self, verdict: Verdict) {
        self.decide(Decision::Verdict(verdict));
    }

    /// Ends the hold as [`Context::reply`](crate::Context::reply) would have at its start.
    pub fn reply(mut self, bytes: impl Into<Vec<u8>>) {
        self.decide(Decision::Reply(bytes.into()));
    }

    fn decide(&mut self, decision: Decision) {
        if let Some(Mailbox { decisions, wake }) = self.pipeline.take()
            && decisions.send((self.id, decision)).is_ok()
            && let Some(wake) = wake
        {
            wake();
        }
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.decide(Decision::Default);
    }
}

impl fmt::Debug for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Hold({})", self.id)
    }
}
