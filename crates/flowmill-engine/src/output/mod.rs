//! What happens to the records that modules write, in the order of the packets.
//!
//! A pipeline formats its own records, and gives them to its `outlet`. In a run they travel along a `lane` to the
//! calling thread, where `merge` puts those of all pipelines in order, and `sinks` writes them. With `turns`, a
//! pipeline can wait for that same order before it uses state that all of them share.

mod dump_file;
mod lane;
mod merge;
mod outlet;
mod shared;
mod sinks;
mod tournament;
mod turns;

pub(crate) use dump_file::{Dump, DumpFormat};
pub(crate) use merge::Merger;
pub(crate) use outlet::Outlet;
pub(crate) use shared::SharedSinks;
pub(crate) use sinks::Sinks;
