//! The built-in application protocols. They plug in through the same traits as a user's.
//!
//! Each parsed protocol is a folder, with its parser in `mod.rs`, what subscribers get in `message.rs`, and what
//! events, filters and rules see of that in `fields.rs`.
//!
//! A part of the `flowmill` crate, which re-exports what is stable.
#![forbid(unsafe_code)]
// What several protocols share is only all used with all of them.
#![cfg_attr(not(feature = "protocols"), allow(dead_code, unused_imports, unused_macros))]

mod common;
#[cfg(feature = "dcerpc")]
pub mod dcerpc;
mod detect;
#[cfg(feature = "dhcp")]
pub mod dhcp;
#[cfg(feature = "dnp3")]
pub mod dnp3;
#[cfg(feature = "dns")]
pub mod dns;
#[cfg(feature = "enip")]
pub mod enip;
#[cfg(feature = "fix")]
pub mod fix;
#[cfg(feature = "ftp")]
pub mod ftp;
#[cfg(feature = "http")]
pub mod http;
#[cfg(feature = "ike")]
pub mod ike;
#[cfg(feature = "krb5")]
pub mod krb5;
#[cfg(feature = "ldap")]
pub mod ldap;
pub mod mail;
#[cfg(feature = "modbus")]
pub mod modbus;
#[cfg(feature = "mqtt")]
pub mod mqtt;
#[cfg(feature = "nfs")]
pub mod nfs;
#[cfg(feature = "pgsql")]
pub mod pgsql;
#[cfg(feature = "pop3")]
pub mod pop3;
#[cfg(feature = "quic")]
pub mod quic;
#[cfg(feature = "rdp")]
pub mod rdp;
#[cfg(feature = "rfb")]
pub mod rfb;
#[cfg(feature = "sip")]
pub mod sip;
#[cfg(feature = "smb")]
pub mod smb;
#[cfg(feature = "smtp")]
pub mod smtp;
#[cfg(feature = "snmp")]
pub mod snmp;
#[cfg(feature = "ssh")]
pub mod ssh;
#[cfg(feature = "tftp")]
pub mod tftp;
#[cfg(feature = "tls")]
pub mod tls;
#[cfg(feature = "websocket")]
pub mod websocket;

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

/// Adds every built-in protocol that the build has. Of two that both say yes, the later wins and is asked first.
/// So those with the weakest signatures come first, and the commonest last.
pub fn add_protocols(builder: Builder) -> Builder {
    #[cfg(feature = "modbus")]
    let builder = builder.parser(modbus::Modbus::default);
    let builder = detect::industrial::detectors().into_iter().fold(builder, Builder::detector);
    #[cfg(feature = "enip")]
    let builder = builder.parser(enip::Enip::default);
    #[cfg(feature = "dnp3")]
    let builder = builder.parser(dnp3::Dnp3::default);
    let builder = detect::databases::detectors().into_iter().fold(builder, Builder::detector);
    #[cfg(feature = "pgsql")]
    let builder = builder.parser(pgsql::Pgsql::default);
    #[cfg(feature = "ldap")]
    let builder = builder.parser(ldap::Ldap::default);
    #[cfg(feature = "tftp")]
    let builder = builder.parser(tftp::Tftp::default);
    let builder = detect::files::detectors().into_iter().fold(builder, Builder::detector);
    #[cfg(feature = "nfs")]
    let builder = builder.parser(nfs::Nfs::default);
    #[cfg(feature = "smb")]
    let builder = builder.parser(smb::Smb::default);
    #[cfg(feature = "dcerpc")]
    let builder = builder.parser(dcerpc::Dcerpc::default);
    #[cfg(feature = "websocket")]
    let builder = builder.parser(websocket::WebSocket::default);
    #[cfg(feature = "mqtt")]
    let builder = builder.parser(mqtt::Mqtt::default);
    let builder = detect::messaging::detectors().into_iter().fold(builder, Builder::detector);
    #[cfg(feature = "pop3")]
    let builder = builder.parser(pop3::Pop3::default);
    let builder = detect::management::detectors().into_iter().fold(builder, Builder::detector);
    #[cfg(feature = "snmp")]
    let builder = builder.parser(snmp::Snmp::default);
    #[cfg(feature = "krb5")]
    let builder = builder.parser(krb5::Kerberos::default);
    #[cfg(feature = "dhcp")]
    let builder = builder.parser(dhcp::Dhcp::default);
    let builder = detect::remote::detectors().into_iter().fold(builder, Builder::detector);
    #[cfg(feature = "rdp")]
    let builder = builder.parser(rdp::Rdp::default);
    #[cfg(feature = "rfb")]
    let builder = builder.parser(rfb::Rfb::default);
    let builder = detect::tunnels::detectors().into_iter().fold(builder, Builder::detector);
    #[cfg(feature = "ike")]
    let builder = builder.parser(ike::Ike::default);
    let builder = detect::media::detectors().into_iter().fold(builder, Builder::detector);
    #[cfg(feature = "sip")]
    let builder = builder.parser(sip::Sip::default);
    #[cfg(feature = "ftp")]
    let builder = builder.parser(|| ftp::FtpData).parser(|| ftp::Ftp);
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
    "dcerpc": dcerpc::DcerpcCall,
    "dhcp": dhcp::DhcpMessage,
    "dnp3": dnp3::Dnp3Message,
    "dns": dns::DnsMessage,
    "enip": enip::EnipExchange,
    "fix": fix::FixMessage,
    "ftp": ftp::FtpExchange,
    "ftp": ftp::FtpTransfer,
    "http": http::HttpExchange,
    "ike": ike::IkeMessage,
    "krb5": krb5::KerberosMessage,
    "ldap": ldap::LdapExchange,
    "modbus": modbus::ModbusExchange,
    "mqtt": mqtt::MqttExchange,
    "nfs": nfs::NfsCall,
    "pgsql": pgsql::PgsqlExchange,
    "pop3": pop3::Pop3Exchange,
    "quic": quic::QuicHello,
    "rdp": rdp::RdpMessage,
    "rfb": rfb::RfbHandshake,
    "sip": sip::SipMessage,
    "smb": smb::SmbExchange,
    "smtp": smtp::SmtpEnvelope,
    "snmp": snmp::SnmpMessage,
    "ssh": ssh::SshBanners,
    "tftp": tftp::TftpRequest,
    "tls": tls::TlsHandshake,
    "websocket": websocket::WebSocketFrame,
}
