//! Compiles the examples in the README and the docs.
#![cfg(doctest)]

#[doc = include_str!("../README.md")]
struct Readme;

#[doc = include_str!("../docs/extending.md")]
struct Extending;

#[doc = include_str!("../docs/lexer.md")]
struct Lexer;

#[cfg(feature = "cuda")]
#[doc = include_str!("../docs/gpu.md")]
struct Gpu;
