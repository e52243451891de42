//! Matches flowmill's batches on an NVIDIA GPU.
//!
//! A part of the `flowmill` crate, whose `cuda` feature turns it on.
#![cfg(feature = "cuda")]
#![allow(unsafe_code)]

mod gpu;
mod matching;
mod mirror;
mod pinned;
mod window;

pub use cust;
pub use gpu::{Gpu, Resident, failed};
pub use matching::CudaDevice;
pub use mirror::Mirror;
pub use pinned::Pinned;
