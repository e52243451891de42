//! The built-in application protocols. They plug in through the same traits as a user's.
//!
//! Each parsed protocol is a folder, with its parser in `mod.rs`, what subscribers get in `message.rs`, and what
//! events, filters and rules see of that in `fields.rs`.
//!
//! A part of the `flowmill` crate, which re-exports what is stable.
#![forbid(unsafe_code)]
// What several protocols share is only all used with all of them.
#![cfg_attr(
    not(all(
        feature = "dns",
        feature = "fix",
        feature = "ftp",
        feature = "http",
        feature = "quic",
        feature = "smtp",
        feature = "ssh",
        feature = "tls"
    )),
    allow(dead_code)
)]

mod common;
mod detect;
#[cfg(feature = "dns")]
pub mod dns;
#[cfg(feature = "fix")]
pub mod fix;
#[cfg(feature = "ftp")]
pub mod ftp;
#[cfg(feature = "http")]
pub mod http;
#[cfg(feature = "quic")]
pub mod quic;
#[cfg(feature = "smtp")]
pub mod smtp;
#[cfg(feature = "ssh")]
pub mod ssh;
#[cfg(feature = "tls")]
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

/// Adds every built-in protocol that the build has. The commonest come last, so they are asked first.
pub fn add_protocols(builder: Builder) -> Builder {
    let builder = detect::all().fold(builder, Builder::detector);
    #[cfg(feature = "ftp")]
    let builder = builder.detector(ftp::data::detector()).parser(|| ftp::Ftp);
    #[cfg(feature = "smtp")]
    let builder = builder.parser(|| smtp::Smtp);
    #[cfg(feature = "ssh")]
    let builder = builder.parser(|| ssh::Ssh);
    #[cfg(feature = "http")]
    let builder = builder.parser(http::Http2::default);
    #[cfg(feature = "dns")]
    let builder = builder
        .parser(dns::Dns::<{ dns::LLMNR }>::default)
        .parser(dns::Dns::<{ dns::MDNS }>::default)
        .parser(dns::Dns::<{ dns::UNICAST }>::default);
    #[cfg(feature = "quic")]
    let builder = builder.parser(quic::Quic::default);
    #[cfg(feature = "tls")]
    let builder = builder.parser(|| tls::Tls);
    #[cfg(feature = "http")]
    let builder = builder.parser(http::Http::default);
    #[cfg(feature = "fix")]
    let builder = builder.parser(fix::Fix::default);
    builder
}

/// Makes messages `Serialize`, with the fields of their events.
#[cfg(feature = "serde")]
macro_rules! serialize_by_fields {
    ($($feature:literal: $message:ty,)*) => {$(
        #[cfg(feature = $feature)]
        impl serde::Serialize for $message {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                flowmill_core::OwnedValue::of(self).serialize(serializer)
            }
        }
    )*};
}

#[cfg(feature = "serde")]
serialize_by_fields! {
    "dns": dns::DnsMessage,
    "fix": fix::FixMessage,
    "ftp": ftp::FtpExchange,
    "http": http::HttpExchange,
    "quic": quic::QuicHello,
    "smtp": smtp::SmtpEnvelope,
    "ssh": ssh::SshBanners,
    "tls": tls::TlsHandshake,
}
