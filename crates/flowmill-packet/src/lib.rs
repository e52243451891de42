//! From a captured frame to its innermost five-tuple and payload, without copying.
//!
//! A part of the `flowmill` crate, which re-exports what is stable.

pub mod build;
pub mod checksum;
mod decode;
mod edit;
mod fragment;
mod icmp;
mod key;
mod link_type;
mod reply;
mod segment;
#[allow(unsafe_code)]
pub mod simd;
mod skip;
mod time;
mod view;

pub use decode::{Decoded, Decoder, Headers, PathId, tcp_flags, tunnels};
pub use edit::{Editor, End, amend_fragment};
pub use fragment::{Fragment, FragmentKind};
pub use icmp::QuotedPacket;
pub use key::{FlowKey, HashSeed, Side, Transport, icmp_counterpart};
pub use link_type::LinkType;
pub use reply::Replier;
pub use segment::SegmentEditor;
pub use skip::Skip;
pub use time::Timestamp;
pub use view::{IpHeader, LinkHeaders, TcpHeader};
