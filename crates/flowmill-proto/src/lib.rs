//! The built-in application protocols. They plug in through the same traits as a user's.
//!
//! Each parsed protocol is a folder, with its parser in `mod.rs`, what subscribers get in `message.rs`, and what
//! events, filters and rules see of that in `fields.rs`.
//!
//! A part of the `flowmill` crate, which re-exports what is stable.
#![forbid(unsafe_code)]

mod common;
mod detect;
pub mod dns;
pub mod fix;
pub mod ftp;
pub mod http;
pub mod quic;
pub mod smtp;
pub mod ssh;
pub mod tls;

use flowmill_core::internal::{Protocol, ProtocolSet};
use flowmill_engine::Builder;

/// The built-in protocols.
#[derive(Clone, Copy, Debug)]
pub struct BuiltIn;

impl ProtocolSet for BuiltIn {
    fn protocols() -> Vec<Protocol> {
        add_protocols(Builder::without_parsers()).descriptions()
    }
}

/// Adds every built-in protocol. The commonest come last, so they are asked first.
pub fn add_protocols(builder: Builder) -> Builder {
    detect::all()
        .fold(builder, Builder::detector)
        .detector(ftp::data::detector())
        .parser(|| ftp::Ftp)
        .parser(|| smtp::Smtp)
        .parser(|| ssh::Ssh)
        .parser(http::Http2::default)
        .parser(dns::Dns::<{ dns::LLMNR }>::default)
        .parser(dns::Dns::<{ dns::MDNS }>::default)
        .parser(dns::Dns::<{ dns::UNICAST }>::default)
        .parser(quic::Quic::default)
        .parser(|| tls::Tls)
        .parser(http::Http::default)
        .parser(fix::Fix::default)
}
