//! What happens to a packet before its pipeline is known. Each step is done once, by whichever thread has time.
//!
//! `decoder` finds its headers, `fragments` joins it with the rest of its datagram, and `steering` chooses its
//! pipeline. For captures, `reader` does that a `stretch` at a time. For frames that each need a verdict,
//! `triage` does it one at a time, and `redirects` follows the flows that are translated.

mod balancer;
mod clock;
mod decoder;
mod fragments;
mod frames;
mod packet;
mod reader;
mod redirects;
mod steering;
mod stretch;
mod triage;

pub(crate) use balancer::Balancer;
pub(crate) use clock::Second;
pub(crate) use decoder::PacketDecoder;
pub(crate) use fragments::{FragmentJoiner, JoinedDatagram};
pub(crate) use frames::{Frames, Transit};
pub(crate) use packet::DecodedPacket;
pub(crate) use reader::{Next, ReaderHandle, SharedReader};
pub(crate) use redirects::{Redirects, Router};
pub(crate) use steering::{Shard, Share, Steering};
pub(crate) use stretch::Stretch;
pub(crate) use triage::{FrameTriage, NUMBER_NANOS, Triaged};
