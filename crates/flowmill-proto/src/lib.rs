//! The built-in application protocols. They plug in through the same traits as a user's parser.
//!
//! A part of the `flowmill` crate, which re-exports what is stable.
#![forbid(unsafe_code)]

pub mod fix;
pub mod http;
mod text;

use flowmill_engine::Builder;

/// Adds every built-in parser.
pub fn add_parsers(builder: Builder) -> Builder {
    builder.parser(http::Http::default).parser(fix::Fix::default)
}
