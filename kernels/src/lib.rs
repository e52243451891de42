//! flowmill's CUDA kernels as PTX, which the driver compiles for the device at hand.
//!
//! `cargo xtask ptx` writes the PTX from the sources beside it.
#![no_std]

/// `match.cu`: the kernels `walk_chains` and `walk_pieces`.
pub const MATCH: &str = include_str!("../match.ptx");
/// `pipeline.cu`: the stages of the device pipeline.
pub const PIPELINE: &str = include_str!("../pipeline.ptx");
/// `modules.cu`: the modules that come with it.
pub const MODULES: &str = include_str!("../modules.ptx");
/// `examples/quota.cu`: a module as a user would write it.
pub const QUOTA: &str = include_str!("../examples/quota.ptx");
/// `examples/barrier.cu`: shared memory and a barrier.
pub const BARRIER: &str = include_str!("../examples/barrier.ptx");
/// `examples/ciphers.cu`: every call of the ciphers.
pub const CIPHERS: &str = include_str!("../examples/ciphers.ptx");
/// The names and texts of the headers that a module is written against.
pub const HEADERS: [(&str, &str); 4] = [
    ("flowmill.cuh", include_str!("../flowmill.cuh")),
    ("aes.cuh", include_str!("../aes.cuh")),
    ("rsa.cuh", include_str!("../rsa.cuh")),
    ("table.cuh", include_str!("../table.cuh")),
];
