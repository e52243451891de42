//! The way of a packet through one pipeline. Nothing here starts a thread or takes a lock.
//!
//! A `worker` owns the flow table. `packets` takes each packet through it, while `prefetch` loads what the next ones
//! will need. `streams` reassembles TCP, and `inspect` hands the payload to the modules and the application layer.
//! `lifetime` starts and ends flows, and `verdicts` carries out what was decided, with any `replies`.
//! `actions` takes what modules ask for to `answers`, `holds`, `translation` and `timers`.

mod actions;
mod answers;
mod holds;
mod inspect;
mod lifetime;
mod packets;
mod prefetch;
mod replies;
mod shared_tuple;
mod streams;
mod timers;
mod tracked;
mod translation;
mod verdicts;
mod worker;

pub(crate) use worker::Worker;
