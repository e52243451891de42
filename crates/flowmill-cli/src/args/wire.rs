//! The options of `live` and `inline`.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, ValueEnum, value_parser};
use flowmill::Limit;

use super::{Common, pair, shard};

#[derive(Args)]
pub struct Live {
    /// The interface; `any` is all of them, except with the xdp driver
    #[arg(value_name = "IFACE")]
    pub interface: String,
    /// How to capture [default: af-packet, or with --bpf pcap]
    #[arg(long, value_enum, ignore_case = true)]
    pub driver: Option<Driver>,
    /// With the pcap driver, capture only what passes this BPF filter
    #[arg(long, value_name = "FILTER")]
    pub bpf: Option<String>,
    /// Handle only share I of N of the flows
    #[arg(long, value_name = "I/N", value_parser = shard)]
    pub shard: Option<(u16, u16)>,
    #[command(flatten)]
    pub common: Common,
    #[command(flatten)]
    pub operation: Operation,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Driver {
    /// AF_PACKET, which copies both directions and leaves the host its packets
    AfPacket,
    /// AF_XDP, for a tap or mirror port. It TAKES the incoming frames: the host and tcpdump never get them
    Xdp,
    /// libpcap, which does as AF_PACKET on one thread, and takes --bpf
    Pcap,
}

#[derive(Args)]
pub struct Inline {
    /// Bridge these two interfaces over AF_XDP, which TAKES their frames: the host and tcpdump never get them
    #[arg(value_name = "IFACE", num_args = 2, action = clap::ArgAction::Set, required_unless_present = "nfqueue")]
    pub interfaces: Vec<String>,
    /// Decide on the packets that iptables sends to this NFQUEUE
    #[arg(long, value_name = "N", conflicts_with_all = ["interfaces", "symmetric", "take_interface"])]
    pub nfqueue: Option<u16>,
    #[command(flatten)]
    pub verdicts: Verdicts,
    #[command(flatten)]
    pub common: Common,
    #[command(flatten)]
    pub operation: Operation,
}

#[derive(Args)]
#[command(next_help_heading = "Verdicts and rewriting")]
pub struct Verdicts {
    /// Let every packet pass unchanged, and only log and count what would be dropped
    #[arg(long)]
    pub dry_run: bool,
    /// Let pass what cannot be inspected because of these limits [default: output, and parsers and rules where no drop rests on them]
    #[arg(long, value_name = "LIMITS", value_delimiter = ',', ignore_case = true, value_parser = limits())]
    fail_open: Vec<Named>,
    /// Drop it, or for `output` wait; a limit that is named outweighs `all`
    #[arg(long, value_name = "LIMITS", value_delimiter = ',', ignore_case = true, value_parser = limits())]
    fail_closed: Vec<Named>,
    /// The most TCP resets that are sent in a second, and likewise ICMP errors [default: 1000]
    #[arg(long, value_name = "N")]
    pub replies_per_second: Option<u32>,
    /// Give a protocol's packets this mark on an NFQUEUE, for tc to shape by; the option may be repeated
    #[arg(long, value_name = "PROTOCOL=MARK", value_parser = mark, conflicts_with_all = ["interfaces", "filter"])]
    pub mark: Vec<(String, u32)>,
    /// Give them this class of service, from 0 to 63; the option may be repeated
    #[arg(long, value_name = "PROTOCOL=DSCP", value_parser = class, conflicts_with = "filter")]
    pub dscp: Vec<(String, u8)>,
    /// Send packets for an address or prefix to another, and make replies come from the first; it may be repeated
    #[arg(long, value_name = "FROM=TO", value_parser = pair::<String, String>, conflicts_with = "filter")]
    pub map_address: Vec<(String, String)>,
    /// The same for a port
    #[arg(long, value_name = "FROM=TO", value_parser = pair::<u16, u16>, conflicts_with = "filter")]
    pub map_port: Vec<(u16, u16)>,
    /// Set the time to live
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(1..), conflicts_with = "filter")]
    pub ttl: Option<u8>,
    /// Encrypt or decrypt TCP and UDP payloads with the key in this file. There is NO AUTHENTICATION
    #[arg(long, value_name = "FILE", conflicts_with_all = ["filter", "map_address", "map_port"])]
    pub cipher_key: Option<PathBuf>,
}

/// A limit, or all.
#[derive(Clone, Copy, PartialEq)]
struct Named(Option<Limit>);

fn limits() -> impl TypedValueParser<Value = Named> {
    PossibleValuesParser::new(Limit::ALL.iter().map(|limit| limit.name()).chain(["all"]))
        .map(|name| Named(Limit::ALL.iter().copied().find(|limit| limit.name().eq_ignore_ascii_case(&name))))
}

/// iptables and tc write marks in hexadecimal.
fn mark(text: &str) -> Result<(String, u32), String> {
    let (protocol, mark): (String, String) = pair(text)?;
    let number =
        mark.strip_prefix("0x").map_or_else(|| mark.parse(), |digits| u32::from_str_radix(digits, 16));
    Ok((protocol, number.map_err(|error| format!("`{mark}`: {error}"))?))
}

fn class(text: &str) -> Result<(String, u8), String> {
    Some(pair(text)?).filter(|class: &(String, u8)| class.1 < 64).ok_or("a class is from 0 to 63".into())
}

impl Verdicts {
    /// Whether `limit` fails open, if the user has said.
    pub fn is_open(&self, limit: Limit) -> Result<Option<bool>, String> {
        let said = |named: Named| [&self.fail_open, &self.fail_closed].map(|list| list.contains(&named));
        match [said(Named(Some(limit))), said(Named(None))].into_iter().find(|said| said.contains(&true)) {
            Some([true, true]) => Err(format!("`{limit}` cannot fail both open and closed")),
            said => Ok(said.map(|[is_open, _]| is_open)),
        }
    }
}

#[derive(Args)]
#[command(next_help_heading = "Operation")]
pub struct Operation {
    /// The card sends both directions of a flow to one queue, so no frame need be handed to another pipeline
    #[arg(long)]
    pub symmetric: bool,
    /// Let AF_XDP take an interface that has an IP address, although the host then gets none of its packets
    #[arg(long)]
    pub take_interface: bool,
    /// Start a new file for --dump when it has this size; the old one gets the time in its name
    #[arg(long, value_name = "MIB", requires = "dump", value_parser = value_parser!(u32).range(1..))]
    pub dump_size: Option<u32>,
    /// The same when it has this age
    #[arg(long, value_name = "SECONDS", requires = "dump", value_parser = value_parser!(u32).range(1..))]
    pub dump_seconds: Option<u32>,
    /// Write a stats event this often; 0 is never
    #[arg(long, value_name = "SECONDS", default_value_t = 10)]
    pub stats_interval: u32,
    /// Serve Prometheus metrics on this port, of 127.0.0.1 unless an address is given
    #[arg(long, value_name = "[ADDRESS:]PORT", value_parser = listener)]
    pub metrics: Option<SocketAddr>,
}

fn listener(text: &str) -> Result<SocketAddr, &'static str> {
    let on_loopback =
        text.trim_start_matches(':').parse().map(|port: u16| (Ipv4Addr::LOCALHOST, port).into());
    on_loopback.or(text.parse()).map_err(|_| "it must be such as 9464, 0.0.0.0:9464 or [::1]:9464")
}
