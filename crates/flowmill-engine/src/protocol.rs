//! The protocols of an engine.

use flowmill_core::internal::Label;
pub(crate) use flowmill_core::internal::{Protocol, ProtocolId};

/// All names that a flow's protocol may have.
pub(crate) struct Vocabulary {
    pub protocols: Vec<Protocol>,
    /// Those of the L7-filter patterns.
    pub patterns: Vec<Label>,
}
