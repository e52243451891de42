//! The built-in application protocols. They plug in through the same traits as a user's.
//!
//! A part of the `flowmill` crate, which re-exports what is stable.
#![forbid(unsafe_code)]

mod detect;
mod dialogue;
pub mod dns;
pub mod fix;
pub mod ftp;
pub mod http;
pub mod quic;
pub mod smtp;
pub mod ssh;
mod text;
pub mod tls;
mod wire;

use flowmill_engine::Builder;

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
