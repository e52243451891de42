//! What several protocols are read with.

#[cfg(any(feature = "ftp", feature = "smtp"))]
pub(crate) mod dialogue;
pub(crate) mod text;
pub(crate) mod wire;
