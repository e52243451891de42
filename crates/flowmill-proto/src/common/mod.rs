//! What several protocols are read with.

pub(crate) mod dialogue;
pub(crate) mod text;
pub(crate) mod wire;
