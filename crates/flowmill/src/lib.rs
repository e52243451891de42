#![doc = include_str!("../guide.md")]
#![forbid(unsafe_code)]

pub use flowmill_capture::{CaptureError, CaptureFault, PcapFile, PcapWriter, Progress, Source};
pub use flowmill_engine::{
    Body, Builder, Context, Counts, Data, Direction, Dispatch, EndReason, Error, Fields, Flow, FlowPhase,
    Gap, Interest, Limits, Match, MatchOn, Message, Module, Outcome, Output, Packet, Parse, Parser, Pipeline,
    Probe, Report, Signature, Ticket, Value, Verdict,
};
pub use flowmill_match::{PatternError, Patterns};
pub use flowmill_packet::{LinkType, Timestamp, Transport};

/// HTTP/0.9, 1.0 and 1.1.
pub mod http {
    pub use flowmill_proto::http::{Headers, HttpExchange, HttpHalf};
}

/// The Financial Information eXchange protocol: FIX 4.x and FIXT.
pub mod fix {
    pub use flowmill_proto::fix::{FixField, FixMessage};
}

/// Ready-made modules.
pub mod modules {
    pub use flowmill_modules::{BodySaver, CommunityId, EveLog, StreamSaver};
}

/// Where every program starts.
#[derive(Debug)]
#[non_exhaustive]
pub struct Engine;

impl Engine {
    /// A builder that knows the built-in protocols. Only those that something subscribes to are parsed.
    pub fn builder() -> Builder {
        flowmill_proto::add_parsers(Builder::without_parsers())
    }
}
