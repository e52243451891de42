//! Matches flowmill's batches on an NVIDIA GPU.
//!
//! A `device` only walks tables. The `hybrid` backend makes its `plan`, turns its hits into matches, and keeps every
//! stream's state, so the CPU can take over at any time. A part of the `flowmill` crate, whose `cuda` feature turns it on.
#![cfg(feature = "cuda")]
#![allow(unsafe_code)]

mod calibrate;
mod device;
mod gpu;
mod hybrid;
mod l7;
mod mirror;
mod offload;
mod pinned;
mod plan;
mod walker;
mod watch;
mod window;

pub use cust;
pub use device::CudaDevice;
pub use gpu::{Gpu, Resident, argument, failed};
pub use hybrid::Routing;
pub use mirror::Mirror;
pub use offload::CudaOffload;
pub use pinned::Pinned;
pub use plan::{Job, Plan};
pub use window::Registrations;
