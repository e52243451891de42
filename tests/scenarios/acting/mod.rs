//! What a module does to a flow besides dropping it.

mod answers;
mod holds;
mod protocols;
mod timers;
mod translation;

use std::sync::Arc;

use flowmill::http::HttpExchange;
use flowmill::*;

use crate::support::engine;

/// The hook that a [`Scripted`] module is called for.
pub enum Call<'a> {
    Start,
    Protocol,
    Head,
    Datagram,
    Body(&'a Body<'a>),
    Timer,
    End,
}

type Script = dyn Fn(&mut Context<'_, Scripted>, Call<'_>) -> Verdict + Send + Sync;

/// A module that is one closure.
#[derive(Clone)]
pub struct Scripted(Arc<Script>);

impl Module for Scripted {
    type FlowState = u64;

    fn interest(&self) -> Interest {
        Interest::flows().datagrams().heads::<HttpExchange>().bodies::<HttpExchange>()
    }

    fn on_flow_start(&mut self, cx: &mut Context<'_, Self>) -> Verdict {
        self.0(cx, Call::Start)
    }

    fn on_protocol(&mut self, cx: &mut Context<'_, Self>) -> Verdict {
        self.0(cx, Call::Protocol)
    }

    fn on_head(&mut self, cx: &mut Context<'_, Self>, _: &dyn Message, _: Direction) -> Verdict {
        self.0(cx, Call::Head)
    }

    fn on_datagram(&mut self, cx: &mut Context<'_, Self>, _: &Data<'_>) -> Verdict {
        self.0(cx, Call::Datagram)
    }

    fn on_body(&mut self, cx: &mut Context<'_, Self>, body: &Body<'_>) -> Verdict {
        self.0(cx, Call::Body(body))
    }

    fn on_timer(&mut self, cx: &mut Context<'_, Self>) -> Verdict {
        self.0(cx, Call::Timer)
    }

    fn on_flow_end(&mut self, cx: &mut Context<'_, Self>) {
        self.0(cx, Call::End);
    }
}

/// An engine with a module that passes all that the script does not stop by other means.
pub fn scripted(script: impl Fn(&mut Context<'_, Scripted>, Call<'_>) + Send + Sync + 'static) -> Builder {
    deciding(move |cx, call| {
        script(cx, call);
        Verdict::Pass
    })
}

pub fn deciding(
    script: impl Fn(&mut Context<'_, Scripted>, Call<'_>) -> Verdict + Send + Sync + 'static,
) -> Builder {
    let module = Scripted(Arc::new(script));
    engine().module(move |_| module.clone())
}

pub const REQUEST: &str = "GET / HTTP/1.1\r\nHost: a.example\r\n\r\n";
pub const RESPONSE: &str = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi";

/// The sequence number, the acknowledgement, the flags and the payload of a segment over Ethernet and IPv4.
pub fn segment(frame: &[u8]) -> (u32, u32, u8, &[u8]) {
    let number = |at: usize| u32::from_be_bytes(frame[at..at + 4].try_into().unwrap());
    let end = 14 + usize::from(u16::from_be_bytes([frame[16], frame[17]]));
    (number(38), number(42), frame[47], &frame[34 + 4 * usize::from(frame[46] >> 4)..end])
}
