//! Keeps the end of each HTTP upload from its server until another thread has checked all of it for a word.
//! Other flows go on meanwhile. A refused upload gets a 403 page, and its server never has its last bytes.
//!
//! `cargo run --example upload_scanner -- password examples/captures/sample.pcap`

mod place;

use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::Duration;

use anyhow::{Result, bail};
use flowmill::http::HttpExchange;
use flowmill::{Body, Context, Direction, Engine, Flow, Hold, Interest, Module, Verdict};

const LARGEST: usize = 32 << 20;
const FORBIDDEN: &str = "HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\nConnection: close\r\n\r\n";
const TOO_LARGE: &str = "HTTP/1.1 413 Content Too Large\r\nContent-Length: 0\r\nConnection: close\r\n\r\n";

struct Upload {
    flow: Flow,
    content: Vec<u8>,
    hold: Hold,
}

struct Scanner(SyncSender<Upload>);

impl Module for Scanner {
    /// The content so far.
    type FlowState = Vec<u8>;

    fn interest(&self) -> Interest {
        Interest::flows().bodies::<HttpExchange>()
    }

    fn on_body(&mut self, cx: &mut Context<'_, Self>, body: &Body<'_>) -> Verdict {
        if body.direction == Direction::ToClient {
            return Verdict::Pass;
        } else if cx.state.len() + body.bytes.len() > LARGEST {
            *cx.state = Vec::new();
            return cx.reply(TOO_LARGE);
        } else if body.is_partial {
            return Verdict::Reject;
        }
        cx.state.extend_from_slice(body.bytes);
        cx.withhold();
        if body.is_last {
            let hold = cx.hold(Duration::from_secs(10), Verdict::Reject);
            // If the queue is full, the hold is dropped, and its default applies.
            let _ =
                self.0.try_send(Upload { flow: cx.flow.clone(), content: std::mem::take(cx.state), hold });
        }
        Verdict::Pass
    }
}

/// The sleep stands for a slow scanner, such as one on another machine.
fn check(uploads: Receiver<Upload>, word: &str) {
    for Upload { flow, content, hold } in uploads {
        std::thread::sleep(Duration::from_millis(300));
        if memchr::memmem::find(&content, word.as_bytes()).is_some() {
            println!("refused {} bytes of {flow}", content.len());
            hold.reply(FORBIDDEN);
        } else {
            hold.resolve(Verdict::Pass);
        }
    }
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [word, place @ ..] = &arguments[..] else { bail!("usage: upload_scanner WORD PLACE") };
    let (queue, uploads) = sync_channel(32);
    std::thread::scope(|scope| {
        scope.spawn(|| check(uploads, word));
        place::run(Engine::builder().module(move |_| Scanner(queue.clone())), place)
    })
}
