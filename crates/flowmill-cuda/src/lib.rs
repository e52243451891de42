//! Matches flowmill's batches on an NVIDIA GPU.
//!
//! A part of the `flowmill` crate, whose `cuda` feature turns it on.
#![cfg(feature = "cuda")]
#![allow(unsafe_code)]

mod backend;
mod layout;
mod mirror;

pub use backend::CudaBackend;
