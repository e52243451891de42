//! What several protocols are read with.

#[cfg(any(feature = "ftp", feature = "smtp"))]
pub(crate) mod dialogue;
pub(crate) mod framing;
pub(crate) mod mime;
pub(crate) mod names;
pub(crate) mod pending;
pub(crate) mod text;
pub(crate) mod transfers;
pub(crate) mod wire;

/// What the names in a pattern make of a value, if that fits the pattern.
macro_rules! variant {
    ($value:expr, $pattern:pat => $result:expr) => {
        if let $pattern = $value { Some($result) } else { None }
    };
}
pub(crate) use variant;
