//! flowmill's CUDA kernels as PTX, which the driver compiles for the device at hand.
//!
//! `cargo xtask ptx` writes the PTX from the sources beside it.
#![no_std]

/// `dfa.cu`: the kernel `walk_chunks`.
pub const DFA: &str = include_str!("../dfa.ptx");
