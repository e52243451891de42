//! Closures as modules.

use std::sync::Arc;

use flowmill_core::{Context, Flow, Interest, Match, Message, Module, Verdict};
use flowmill_match::Patterns;

pub(crate) type Callback<T> = Arc<dyn Fn(&Flow, &T) + Send + Sync>;

pub(crate) struct OnMessage<M>(pub Interest, pub Callback<M>);

impl<M: Message> Module for OnMessage<M> {
    type FlowState = ();

    fn interest(&self) -> Interest {
        self.0.clone().messages::<M>().passively()
    }

    fn on_message(&mut self, cx: &mut Context<'_, Self>, message: &dyn Message) -> Verdict {
        if let Some(message) = message.downcast_ref() {
            self.1(cx.flow, message);
        }
        Verdict::Pass
    }
}

pub(crate) struct OnMatch(pub Patterns, pub Callback<Match>);

impl Module for OnMatch {
    type FlowState = ();

    fn interest(&self) -> Interest {
        Interest::flows().matches_passively(&self.0)
    }

    fn on_match(&mut self, cx: &mut Context<'_, Self>, found: &Match) -> Verdict {
        self.1(cx.flow, found);
        Verdict::Pass
    }
}

pub(crate) struct OnFlowEnd(pub Arc<dyn Fn(&Flow) + Send + Sync>);

impl Module for OnFlowEnd {
    type FlowState = ();

    fn interest(&self) -> Interest {
        Interest::flows().protocols().passively()
    }

    fn on_flow_end(&mut self, cx: &mut Context<'_, Self>) {
        self.0(cx.flow);
    }
}
