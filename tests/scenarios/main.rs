//! flowmill as its users see it.

mod captures;
mod decoding;
mod fix;
mod flows;
mod http;
mod matching;
mod modules;
mod pipelines;
mod reassembly;
mod robustness;
mod support;
