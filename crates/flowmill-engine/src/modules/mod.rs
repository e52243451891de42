//! A pipeline's modules.
//!
//! The `chain` decides who is called for which `hook`, and `dyn_module` makes the call on a module of any type. The
//! `services` are what all hooks use, and carry out their verdicts. `matching` runs the modules' patterns, perhaps
//! on a `device`, which may also run a `prefilter` ahead of them.

mod chain;
mod device;
mod dyn_module;
mod hook;
mod kept_packet;
mod matching;
mod prefilter;
mod services;
mod subscription;

pub(crate) use chain::{Audience, Chain};
pub(crate) use device::MatcherConfig;
pub(crate) use dyn_module::{DynModule, Outlook, WithFlowStates};
pub(crate) use hook::{EditHook, FlowCursor, FlowView, Hook};
pub(crate) use matching::Payload;
pub(crate) use services::{DropScope, Services};
pub(crate) use subscription::{Callback, OnFlowEnd, OnMatch, OnMessage};
