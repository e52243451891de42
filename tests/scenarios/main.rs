//! flowmill as its users see it.

mod captures;
mod decoding;
mod dialogues;
mod dns;
mod filters;
mod fix;
mod flows;
mod http;
mod http2;
mod identification;
mod l7_patterns;
mod lexer;
mod matching;
mod modules;
mod pipelines;
mod quic;
mod reassembly;
mod recordings;
mod robustness;
mod rules;
mod scans;
mod support;
mod tls;
