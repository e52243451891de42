//! The way of a packet through one pipeline. Nothing here starts a thread.
//!
//! `front` decodes it and `worker` finds its flow. `inspect` takes what reassembly delivers to `chain`,
//! which calls the modules, and to `app`, which identifies and parses. `output` gathers what they write,
//! and `sinks` writes it out.

pub(crate) mod app;
pub(crate) mod budget;
pub(crate) mod chain;
pub(crate) mod classify;
mod clock;
pub(crate) mod device;
pub(crate) mod dump_file;
pub(crate) mod frames;
pub(crate) mod front;
mod identify;
mod inspect;
pub(crate) mod link;
mod lookahead;
pub(crate) mod matching;
pub(crate) mod output;
pub(crate) mod parsers;
mod proxy_header;
mod signatures;
pub(crate) mod sinks;
pub(crate) mod sorter;
pub(crate) mod worker;
