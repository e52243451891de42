//! The command line.

use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser, Subcommand, ValueEnum, value_parser};
use flowmill::{Builder, Engine};

/// Stateful packet processing: flows, reassembled streams, parsed messages and pattern matches.
#[derive(Parser)]
#[command(name = "flowmill", version, max_term_width = 110)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Read captures, and summarise or log what is in them
    Analyze(Analyze),
}

#[derive(Args)]
pub struct Analyze {
    /// pcap or pcapng files (plain, gzip or zstd), folders of them, or - for standard input; all form one timeline
    #[arg(required = true, value_name = "CAPTURE")]
    pub captures: Vec<PathBuf>,
    #[command(flatten)]
    pub results: Results,
    #[command(flatten)]
    pub engine: EngineOptions,
}

#[derive(Args)]
#[command(next_help_heading = "Results")]
pub struct Results {
    /// Write events as EVE JSON lines; - is standard output
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Write only these event types
    #[arg(long, value_name = "TYPES", value_delimiter = ',', ignore_case = true, value_parser = event_types())]
    pub events: Option<Vec<String>>,
    /// Write the final counters as one JSON object; - is standard output
    #[arg(long, value_name = "FILE")]
    pub stats: Option<PathBuf>,
    /// Save each direction of each TCP flow as a file
    #[arg(long, value_name = "DIR")]
    pub save_streams: Option<PathBuf>,
    /// Save each HTTP body as a file, de-chunked and decompressed
    #[arg(long, value_name = "DIR")]
    pub save_bodies: Option<PathBuf>,
    /// Match regular expressions, one on a line, over reassembled streams and datagrams
    #[arg(long = "match", value_name = "FILE")]
    pub patterns: Option<PathBuf>,
    /// Keep only the messages and flows that pass, such as "tls.sni ~ 'example' and port 443"
    #[arg(long, value_name = "FILTER")]
    pub filter: Option<String>,
    /// Also label flows by L7-filter .pat files, or folders of them; the option may be repeated
    #[arg(long = "patterns", value_name = "PATH")]
    pub l7_patterns: Vec<PathBuf>,
}

fn event_types() -> impl TypedValueParser<Value = String> {
    let types: Vec<&str> = ["flow", "match"].into_iter().chain(Engine::builder().event_types()).collect();
    PossibleValuesParser::new(types).map(|name| name.to_ascii_lowercase())
}

#[derive(Args)]
#[command(next_help_heading = "Engine")]
pub struct EngineOptions {
    /// The number of pipelines [default: suits the usable cores]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=256))]
    pipelines: Option<u16>,
    /// How flows reach pipelines
    #[arg(long, value_enum, value_name = "MODE", default_value = "self")]
    dispatch: Dispatch,
    /// Leave the placement of threads to the operating system
    #[arg(long)]
    no_pin: bool,
    /// Where patterns are matched
    #[arg(long, value_enum, value_name = "DEVICE", default_value = "cpu")]
    matcher: Matcher,
    /// Skip packets with a wrong IPv4, TCP, UDP or ICMP checksum
    #[arg(long)]
    verify_checksums: bool,
    /// Tell flows apart by these ids as well as by their five-tuples
    #[arg(long, value_enum, value_name = "IDS", value_delimiter = ',')]
    key_by: Vec<KeyPart>,
    /// The most flows at a time [default: 2097152]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=1 << 28))]
    max_flows: Option<u32>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Dispatch {
    /// A dispatcher thread, by symmetric hash
    Hash,
    /// A dispatcher thread, each new flow to the shortest queue
    Shortest,
    /// Each pipeline reads the files itself; for a pipe or a compressed file it means hash
    #[value(name = "self")]
    SelfService,
}

#[derive(Clone, Copy, ValueEnum)]
enum Matcher {
    Cpu,
    Cuda,
    Auto,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum KeyPart {
    Vlan,
    Tunnel,
}

impl EngineOptions {
    pub fn builder(&self) -> Builder {
        let builder = Engine::builder()
            .dispatch(match self.dispatch {
                Dispatch::Hash => flowmill::Dispatch::Hash,
                Dispatch::Shortest => flowmill::Dispatch::Shortest,
                Dispatch::SelfService => flowmill::Dispatch::SelfService,
            })
            .match_on(match self.matcher {
                Matcher::Cpu => flowmill::MatchOn::Cpu,
                Matcher::Cuda => flowmill::MatchOn::Cuda,
                Matcher::Auto => flowmill::MatchOn::Auto,
            })
            .pin(!self.no_pin)
            .verify_checksums(self.verify_checksums)
            .key_by_vlan(self.key_by.contains(&KeyPart::Vlan))
            .key_by_tunnel(self.key_by.contains(&KeyPart::Tunnel))
            .limits(|limits| limits.flows = self.max_flows.map_or(limits.flows, |flows| flows as usize));
        self.pipelines.into_iter().fold(builder, |builder, count| builder.pipelines(count.into()))
    }
}
