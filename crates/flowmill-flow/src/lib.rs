//! What a pipeline remembers between packets: flows, their timers, fragments and out-of-order segments.
//!
//! Nothing here reads a clock, does I/O or starts a thread. Time is a [`Tick`] passed in.
//! A part of the `flowmill` crate, which re-exports what is stable.
#![forbid(unsafe_code)]

mod defrag;
mod pool;
mod table;
pub mod tcp;

pub use defrag::{Datagram, DatagramId, Defragmented, Defragmenter};
pub use pool::{BufferPool, Slab};
pub use table::{FlowTable, Keyed, Slot};

/// A count of whole seconds of packet time. It never goes back.
pub type Tick = u64;
