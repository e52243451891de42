//! What modules and parsers implement, and what they are shown.

pub(crate) mod detector;
pub(crate) mod event;
pub(crate) mod flow;
pub(crate) mod forwarded;
pub(crate) mod interest;
pub(crate) mod message;
pub(crate) mod module;
pub(crate) mod parser;
pub mod staged;
pub(crate) mod subscription;
