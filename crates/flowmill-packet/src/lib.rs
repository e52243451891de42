//! From a captured frame to its innermost five-tuple and payload, without copying.
//!
//! A part of the `flowmill` crate, which re-exports what is stable.

pub mod checksum;
mod decode;
mod edit;
mod key;
mod link_type;
mod reply;
mod segment;
#[allow(unsafe_code)]
pub mod simd;
mod skip;
mod time;

pub use decode::{Decoded, Decoder, Fragment, Headers, PathId, tcp_flags, tunnels};
pub use edit::{Editor, End, amend_fragment};
pub use key::{FlowKey, HashSeed, Side, Transport, icmp_counterpart};
pub use link_type::LinkType;
pub use reply::Replier;
pub use segment::{SegmentEditor, TcpHeader};
pub use skip::Skip;
pub use time::Timestamp;
