#![doc = include_str!("../guide.md")]
#![forbid(unsafe_code)]

pub mod testing;

#[doc(hidden)]
pub use flowmill_capture::ExitingAllocator;
pub use flowmill_capture::{
    Buffer, CaptureError, CaptureFault, CapturedFrame, Frame, PcapFile, PcapWriter, Progress, Reply, Source,
};
pub use flowmill_core::{
    Body, Buffers, Collector, Context, Counts, Data, Detector, Direction, EndReason, Error, Field,
    FieldAudit, Fields, File, FileHash, FilePart, FilePiece, FilterError, Flow, FlowPhase, Forwarded, Gap,
    Hold, Interest, Keyword, Limit, Limits, Match, Message, Module, Note, OpenFile, Output, OwnedValue,
    Packet, Parse, Parser, Probe, Report, Sample, SegmentKind, Setup, Shorthand, Signature, StepEnd,
    TcpMetrics, Upcoming, Value, Verdict, Yields, fields,
};
#[doc(hidden)]
pub use flowmill_engine::probe;
pub use flowmill_engine::{Builder, Dispatch, MatchOn, Monitor, Outcome, Pipeline, Steerer, Ticket};
pub use flowmill_match::{L7Patterns, PatternError, Patterns};
pub use flowmill_packet::{IpHeader, LinkHeaders, LinkType, TcpHeader, Timestamp, Transport, tcp_flags};

/// Sources on the wire, and [the trait](live::PacketIo) for one's own, for Linux. A run on one lasts until it is [stopped](Builder::stop_on).
///
/// ```no_run
/// use flowmill::modules::{Firewall, FirewallRules};
/// use flowmill::{Engine, live::Xdp};
///
/// let firewall = Firewall::new(&FirewallRules::parse("drop app bittorrent")?);
/// Engine::builder().module(move |_| firewall.clone()).run(Xdp::bridge("eth1", "eth2")?)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[cfg(target_os = "linux")]
pub mod live {
    #[cfg(feature = "pcap")]
    pub use flowmill_capture::live::Libpcap;
    pub use flowmill_capture::live::{AfPacket, Nature, NfQueue, PacketIo, Port, Tally, Xdp};
}

/// A streaming lexer for text protocols, described in FLEX's notation.
pub mod lex {
    pub use flowmill_lexer::{Condition, LexState, Lexer, Token};
}

/// DNS, mDNS and LLMNR.
#[cfg(feature = "dns")]
pub mod dns {
    pub use flowmill_proto::dns::{DnsData, DnsMessage, DnsQuestion, DnsRecord};
}

/// The handshakes of SSL and TLS, and decryption with a key log.
///
/// ```no_run
/// use flowmill::tls::{DecryptingTls, TlsKeys};
///
/// let keys = TlsKeys::from_file("keys.log")?;
/// let builder = flowmill::Engine::builder().parser(move || DecryptingTls::new(&keys));
/// # Ok::<(), std::io::Error>(())
/// ```
#[cfg(feature = "tls")]
pub mod tls {
    pub use flowmill_proto::tls::TlsHandshake;
    #[cfg(feature = "tls-keys")]
    pub use flowmill_proto::tls::{DecryptingTls, TlsKeys};
}

/// The Initial packets of QUIC.
#[cfg(feature = "quic")]
pub mod quic {
    pub use flowmill_proto::quic::QuicHello;
}

/// The banners of SSH.
#[cfg(feature = "ssh")]
pub mod ssh {
    pub use flowmill_proto::ssh::{SshBanner, SshBanners};
}

/// The envelopes of SMTP.
#[cfg(feature = "smtp")]
pub mod smtp {
    pub use flowmill_proto::smtp::SmtpEnvelope;
}

/// The commands and transfers of FTP.
#[cfg(feature = "ftp")]
pub mod ftp {
    pub use flowmill_proto::ftp::{FtpExchange, FtpTransfer};
}

/// HTTP/0.9, 1.0 and 1.1, and HTTP/2.
#[cfg(feature = "http")]
pub mod http {
    pub use flowmill_proto::http::{Headers, HttpExchange, HttpHalf};
}

/// The Financial Information eXchange protocol: FIX 4.x and FIXT.
#[cfg(feature = "fix")]
pub mod fix {
    pub use flowmill_proto::fix::{FixField, FixMessage};
}

/// The mail that SMTP and POP3 carry.
pub mod mail {
    pub use flowmill_proto::mail::Mail;
}

/// DCE/RPC.
#[cfg(feature = "dcerpc")]
pub mod dcerpc {
    pub use flowmill_proto::dcerpc::{DcerpcCall, DcerpcInterface};
}

/// DHCP for IPv4.
#[cfg(feature = "dhcp")]
pub mod dhcp {
    pub use flowmill_proto::dhcp::DhcpMessage;
}

/// DNP3.
#[cfg(feature = "dnp3")]
pub mod dnp3 {
    pub use flowmill_proto::dnp3::{Dnp3Message, Dnp3Object, Dnp3Point};
}

/// EtherNet/IP and CIP.
#[cfg(feature = "enip")]
pub mod enip {
    pub use flowmill_proto::enip::{CipSegment, CipService, EnipExchange, EnipIdentity, EnipPdu};
}

/// The clear part of IKEv1 and IKEv2.
#[cfg(feature = "ike")]
pub mod ike {
    pub use flowmill_proto::ike::IkeMessage;
}

/// Kerberos 5.
#[cfg(feature = "krb5")]
pub mod krb5 {
    pub use flowmill_proto::krb5::KerberosMessage;
}

/// LDAP.
#[cfg(feature = "ldap")]
pub mod ldap {
    pub use flowmill_proto::ldap::LdapExchange;
}

/// Modbus.
#[cfg(feature = "modbus")]
pub mod modbus {
    pub use flowmill_proto::modbus::{ModbusAccess, ModbusExchange, ModbusPdu, ModbusTable};
}

/// MQTT 3 and 5.
#[cfg(feature = "mqtt")]
pub mod mqtt {
    pub use flowmill_proto::mqtt::{MqttExchange, MqttLogin, MqttPacket};
}

/// NFS 2 to 4.
#[cfg(feature = "nfs")]
pub mod nfs {
    pub use flowmill_proto::nfs::{NfsCall, UnixCredentials};
}

/// PostgreSQL's protocol.
#[cfg(feature = "pgsql")]
pub mod pgsql {
    pub use flowmill_proto::pgsql::{PgsqlExchange, PgsqlRequest};
}

/// POP3.
#[cfg(feature = "pop3")]
pub mod pop3 {
    pub use flowmill_proto::pop3::Pop3Exchange;
}

/// The clear part of RDP's handshake.
#[cfg(feature = "rdp")]
pub mod rdp {
    pub use flowmill_proto::rdp::{RdpClient, RdpMessage};
}

/// The handshake of RFB, which VNC uses.
#[cfg(feature = "rfb")]
pub mod rfb {
    pub use flowmill_proto::rfb::RfbHandshake;
}

/// SIP with SDP.
#[cfg(feature = "sip")]
pub mod sip {
    pub use flowmill_proto::sip::SipMessage;
}

/// SMB 1 to 3.
#[cfg(feature = "smb")]
pub mod smb {
    pub use flowmill_proto::smb::{NtlmLogin, SmbExchange};
}

/// SNMP 1 to 3.
#[cfg(feature = "snmp")]
pub mod snmp {
    pub use flowmill_proto::snmp::SnmpMessage;
}

/// TFTP.
#[cfg(feature = "tftp")]
pub mod tftp {
    pub use flowmill_proto::tftp::TftpRequest;
}

/// WebSocket.
#[cfg(feature = "websocket")]
pub mod websocket {
    pub use flowmill_proto::websocket::WebSocketFrame;
}

/// Ready-made modules.
pub mod modules {
    #[cfg(feature = "cipher")]
    pub use flowmill_modules::Cipher;
    #[cfg(feature = "kafka")]
    pub use flowmill_modules::Kafka;
    pub use flowmill_modules::{
        BodySaver, CommunityId, EveLog, FileSaver, Firewall, FirewallRules, Latest, Rewriter, Scan,
        ScanDetector, ScanKind, SetupError, StreamSaver,
    };
}

/// Intrusion detection with Suricata and Snort 2 rules.
///
/// ```
/// use flowmill::Engine;
/// use flowmill::rules::{Ids, Rules};
///
/// let rules = Rules::parse(r#"alert http any any -> any any (msg:"Admin page"; http.uri; content:"/admin"; sid:1;)"#)?;
/// let ids = Ids::new(&rules).on_alert(|alert| println!("{} {}", alert.flow, alert.rule.message()));
/// let builder = Engine::builder().module(move |_| ids.clone());
/// # Ok::<(), flowmill::rules::RuleError>(())
/// ```
#[cfg(feature = "rules")]
pub mod rules {
    pub use flowmill_proto::BuiltIn;
    pub use flowmill_rules::{Action, Alert, Ids, Rule, RuleError, RuleSet, RuleSetLoader, SkippedRule};

    /// Rules that know the built-in protocols, and any that their loader was given.
    pub type Rules = RuleSet<BuiltIn>;
    /// Where [`Rules`] come from, and how they are read.
    pub type RuleLoader = RuleSetLoader<BuiltIn>;
}

/// A pipeline that runs on a CUDA device. **Unlike the rest of the crate, it may change in any release.**
///
/// ```no_run
/// use flowmill::experimental::{DeviceModule, DevicePipeline};
/// use flowmill::{Patterns, PcapFile, Verdict};
///
/// let signatures = DeviceModule::signatures(&Patterns::literals(["secret"])?, Verdict::DropFlow)?;
/// let pipeline = DevicePipeline::builder().module(signatures).build()?;
/// pipeline.run(PcapFile::open("web.pcap")?, |batch| batch.findings.iter().for_each(|found| println!("{found:?}")))?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[cfg(feature = "cuda")]
pub mod experimental {
    pub use flowmill_device::{
        DeviceBuilder, DeviceModule, DevicePipeline, Finding, HEADERS, Totals, Twin, TwinContext, Verdicts,
    };
}

/// Where every program starts.
#[derive(Debug)]
#[non_exhaustive]
pub struct Engine;

impl Engine {
    /// A builder that knows the built-in protocols. Only those that something subscribes to are parsed.
    pub fn builder() -> Builder {
        flowmill_proto::add_protocols(Builder::without_parsers())
    }
}
