//! Tests for your modules and parsers, without a capture.
//!
//! A [`Conversation`] is a script of what a client and a server send. Running it through an engine gives a
//! [`Transcript`] of the messages, the verdicts, and all that each end would have got.
//!
//! ```
//! use flowmill::testing::Conversation;
//! use flowmill::{Context, Direction, Engine, Interest, Message, Module, Verdict, http::HttpExchange};
//!
//! struct Closed;
//!
//! impl Module for Closed {
//!     type FlowState = ();
//!
//!     fn interest(&self) -> Interest {
//!         Interest::flows().heads::<HttpExchange>()
//!     }
//!
//!     fn on_head(&mut self, cx: &mut Context<'_, Self>, _: &dyn Message, _: Direction) -> Verdict {
//!         cx.reply("HTTP/1.1 403 Forbidden\r\n\r\n")
//!     }
//! }
//!
//! let request = "GET / HTTP/1.1\r\n\r\n";
//! for conversation in Conversation::tcp(80).client(request).cuttings() {
//!     let transcript = conversation.run(Engine::builder().module(|_| Closed))?;
//!     assert!(transcript.received(Direction::ToClient).starts_with(b"HTTP/1.1 403"));
//!     assert!(transcript.received(Direction::ToServer).len() < request.len());
//! }
//! # Ok::<(), flowmill::Error>(())
//! ```

mod conversation;
mod transcript;

pub use conversation::Conversation;
pub use transcript::{SentFrame, Transcript};
