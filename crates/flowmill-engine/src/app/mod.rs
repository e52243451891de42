//! A flow's application layer: undecided at first, then in a parser's hands, and in the end left alone.
//!
//! `layer` moves a flow through those stages, which `state` defines. `identify` searches for its protocol with the
//! `signatures`, unless the flow was `expected`. `parsers` keeps the parsers and their states within a `budget`,
//! `framing` keeps the bytes that they cannot use yet, and `host` takes their results to the modules.
//! A protocol that is `carried` in another goes through the same stages.

mod budget;
mod carried;
mod classify;
mod expected;
mod framing;
mod host;
mod identify;
mod layer;
mod mismatch;
mod parsers;
mod proxy_header;
mod signatures;
mod state;

pub(crate) use classify::Classifier;
pub(crate) use layer::AppLayer;
pub(crate) use parsers::{DynParser, WithStatePool};
pub(crate) use proxy_header::{
    may_start as may_start_proxy_header, strip_from_datagram as strip_proxy_header,
};
pub(crate) use state::{App, AppCursor, Handle};
