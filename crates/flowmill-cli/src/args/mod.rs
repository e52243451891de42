//! The command line.

mod config;
mod engine;
pub mod wire;

use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser, Subcommand, value_parser};
use flowmill::modules::ScanDetector;
use flowmill::{Engine, FileHash};

pub use config::parse;
use engine::EngineOptions;

/// Stateful packet processing: flows, reassembled streams, parsed messages, pattern matches and alerts.
#[derive(Parser)]
#[command(name = "flowmill", version, max_term_width = 110)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Read captures, and summarise or log what is in them
    Analyze(Box<Analyze>),
    /// Watch an interface
    Live(Box<wire::Live>),
    /// Stand in the way of traffic, as a bridge between two interfaces or on an NFQUEUE, and decide on each packet
    Inline(Box<wire::Inline>),
    /// Work with Suricata and Snort 2 rules
    #[command(subcommand)]
    Rules(RulesCommand),
    /// Measure what each stage costs on captures, and advise a number of pipelines
    Profile(Box<Profile>),
    /// Print the script that completes flowmill's options in a shell
    Completions {
        /// The shell
        #[arg(value_enum, ignore_case = true)]
        shell: clap_complete::Shell,
    },
    /// Print the manual page
    Man,
}

#[derive(Subcommand)]
pub enum RulesCommand {
    /// List the rules that would be skipped, each with its file, line and reason
    Check(Check),
}

#[derive(Args)]
pub struct Check {
    /// Rule files, or folders of them
    #[arg(required = true, value_name = "FILE")]
    pub paths: Vec<PathBuf>,
    #[command(flatten)]
    pub rules: RuleOptions,
}

#[derive(Args)]
#[command(next_help_heading = "Rules")]
pub struct RuleOptions {
    /// Set a variable of the rules, such as HOME_NET=192.0.2.0/24; the option may be repeated
    #[arg(long = "var", value_name = "NAME=VALUE", value_parser = pair::<String, String>)]
    pub variables: Vec<(String, String)>,
    /// Read thresholds and suppressions from this file; a threshold.config in a folder of rules is read anyway
    #[arg(long, value_name = "FILE")]
    pub threshold_file: Option<PathBuf>,
    /// Take the variables, datasets and reputation files from a suricata.yaml; --var outweighs it
    #[arg(long, value_name = "FILE")]
    pub suricata_config: Option<PathBuf>,
    /// The folder of the files that datasets name, outside which no rule can read or write [default: the rule's own]
    #[arg(long, value_name = "DIR")]
    pub data_dir: Option<PathBuf>,
    /// Fail if any rule has to be skipped
    #[arg(long)]
    pub strict: bool,
    /// The most states in the DFA of a rule's expression; larger ones run on slower engines
    #[arg(long, value_name = "N", default_value_t = 5000, value_parser = value_parser!(u32).range(..=1_000_000))]
    pub dfa_states: u32,
}

fn pair<A: FromStr, B: FromStr<Err: ToString>>(text: &str) -> Result<(A, B), String> {
    let (name, value) = text.split_once('=').ok_or("it must have two parts with = between them")?;
    let name = name.trim().parse().map_err(|_| format!("`{name}` is not valid"))?;
    Ok((name, value.trim().parse().map_err(|error: B::Err| format!("`{value}`: {}", error.to_string()))?))
}

fn shard(text: &str) -> Result<(u16, u16), &'static str> {
    let parts = text.split_once('/').and_then(|(index, count)| index.parse().ok().zip(count.parse().ok()));
    parts
        .filter(|&(index, count)| (1..=count).contains(&index))
        .ok_or("it must be such as 2/3, counted from 1")
}

#[derive(Args)]
#[command(next_help_heading = "Scan events")]
pub struct ScanOptions {
    /// How many ports of one host, tried in vain, make a port scan
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = value_parser!(u16).range(2..=1024))]
    scan_ports: u16,
    /// How many hosts, tried in vain on one port, make a sweep
    #[arg(long, value_name = "N", default_value_t = 25, value_parser = value_parser!(u16).range(2..=1024))]
    scan_hosts: u16,
    /// The time within which they must have been tried
    #[arg(long, value_name = "SECONDS", default_value_t = 300)]
    scan_window: u32,
}

impl ScanOptions {
    pub fn detector(&self) -> ScanDetector {
        let window = Duration::from_secs(self.scan_window.into());
        ScanDetector::new().ports(self.scan_ports.into()).hosts(self.scan_hosts.into()).window(window)
    }
}

#[derive(Args)]
pub struct Analyze {
    /// pcap or pcapng files (plain, gzip, zstd, lz4, xz or bzip2), folders of them, or - for standard input; all form one timeline
    #[arg(required = true, value_name = "CAPTURE")]
    pub captures: Vec<PathBuf>,
    /// Handle only share I of N of the flows
    #[arg(long, value_name = "I/N", value_parser = shard)]
    pub shard: Option<(u16, u16)>,
    /// Write one HTML page about the traffic, which needs no network
    #[arg(long, value_name = "FILE")]
    pub report: Option<PathBuf>,
    /// Let rules and the firewall drop as they would inline, and log their verdicts
    #[arg(long)]
    pub simulate_ips: bool,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Args)]
pub struct Profile {
    /// Capture files or folders, which are read many times; events are made, and go to --output or nowhere
    #[arg(required = true, value_name = "CAPTURE")]
    pub captures: Vec<PathBuf>,
    /// Use only the first so many packets
    #[arg(long, value_name = "N", default_value_t = 2_000_000, value_parser = value_parser!(u64).range(1..))]
    pub packets: u64,
    #[command(flatten)]
    pub common: Common,
}

// What all commands have that read packets.
#[derive(Args)]
pub struct Common {
    /// Read options from a TOML file, whose keys are their names; the command line outweighs it
    #[arg(long, value_name = "FILE", help_heading = None)]
    pub config: Option<PathBuf>,
    #[command(flatten)]
    pub results: Results,
    #[command(flatten)]
    pub rules: RuleOptions,
    #[command(flatten)]
    pub scans: ScanOptions,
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
    /// Put passwords in events, such as those of FTP and FIX; rules and filters see them either way
    #[arg(long)]
    pub log_passwords: bool,
    /// Put the payload of its packet in each alert, with any password that is in it
    #[arg(long)]
    pub log_payloads: bool,
    /// Put the whole packet in each alert and packet event, with any password that is in it
    #[arg(long)]
    pub log_packets: bool,
    /// Write the final counters as one JSON object; - is standard output
    #[arg(long, value_name = "FILE")]
    pub stats: Option<PathBuf>,
    /// Save each direction of each TCP flow as a file
    #[arg(long, value_name = "DIR")]
    pub save_streams: Option<PathBuf>,
    /// Save each HTTP body as a file, de-chunked and decompressed
    #[arg(long, value_name = "DIR")]
    pub save_bodies: Option<PathBuf>,
    /// Save each file that HTTP, mail, FTP, TFTP, SMB or NFS carries, under a name made of its flow's id
    #[arg(long, value_name = "DIR")]
    pub save_files: Option<PathBuf>,
    /// Save only the files that a rule with `filestore` has matched
    #[arg(long, requires = "save_files", requires = "rules")]
    pub only_filestore: bool,
    /// Save each certificate that a rule with `tls.store` has matched, under its fingerprint
    #[arg(long, value_name = "DIR", requires = "rules")]
    pub save_certificates: Option<PathBuf>,
    /// Put these hashes in fileinfo events, which also have any that a rule needs
    #[arg(long, value_name = "HASHES", value_delimiter = ',', ignore_case = true, value_parser = file_hashes())]
    pub file_hashes: Vec<FileHash>,
    /// Match regular expressions, one on a line, over reassembled streams and datagrams
    #[arg(long = "match", value_name = "FILE")]
    pub patterns: Option<PathBuf>,
    /// Keep only the messages and flows that pass, such as "tls.sni ~ 'example' and port 443"
    #[arg(long, value_name = "FILTER")]
    pub filter: Option<String>,
    /// Also label flows by L7-filter .pat files, or folders of them; the option may be repeated
    #[arg(long = "patterns", value_name = "PATH")]
    pub l7_patterns: Vec<PathBuf>,
    /// Decrypt TLS with the secrets in a key log, as programs write to $SSLKEYLOGFILE
    #[arg(long, value_name = "FILE")]
    pub tls_keys: Option<PathBuf>,
    /// Run Suricata or Snort 2 rules from a file, or a folder of them; the option may be repeated
    #[arg(long, value_name = "PATH")]
    pub rules: Vec<PathBuf>,
    /// Accept or drop flows by a file of firewall rules; only `inline` really drops
    #[arg(long, value_name = "FILE", conflicts_with = "filter")]
    pub firewall: Option<PathBuf>,
    /// Write the flows that --dump-flows chooses to a pcap file, or to pcapng if the name ends in .pcapng
    #[arg(long, value_name = "FILE")]
    pub dump: Option<PathBuf>,
    /// The flows for --dump, such as "bittorrent or host 192.0.2.7", or "alert" [default: all]
    #[arg(long, value_name = "FILTER", requires = "dump")]
    pub dump_flows: Option<String>,
    /// Write a flow_update event this often for each long flow; 0 is never [default: 60 on the wire, else 0]
    #[arg(long, value_name = "SECONDS")]
    pub flow_updates: Option<u32>,
    /// Send events to these Kafka brokers, such as one:9092,two:9092
    #[arg(long, value_name = "BROKERS")]
    pub kafka: Option<String>,
    /// The topic for them
    #[arg(long, value_name = "TOPIC", default_value = "flowmill", requires = "kafka")]
    pub kafka_topic: String,
    /// Set a property of librdkafka; the option may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair::<String, String>, requires = "kafka")]
    pub kafka_option: Vec<(String, String)>,
}

impl Results {
    /// Whether events go anywhere.
    pub fn has_log(&self) -> bool {
        self.output.is_some() || self.kafka.is_some()
    }

    /// Whether events of this type are written.
    pub fn logs(&self, event_type: &str) -> bool {
        self.has_log()
            && self.events.as_ref().is_none_or(|types| types.iter().any(|wanted| wanted == event_type))
    }
}

fn event_types() -> impl TypedValueParser<Value = String> {
    let types: Vec<&str> =
        ["flow", "flow_update", "match", "alert", "drop", "packet", "anomaly", "fileinfo", "scan", "stats"]
            .into_iter()
            .chain(Engine::builder().event_types())
            .collect();
    PossibleValuesParser::new(types).map(|name| name.to_ascii_lowercase())
}

fn file_hashes() -> impl TypedValueParser<Value = FileHash> {
    let named = |name: String| FileHash::ALL.into_iter().find(|kind| kind.name().eq_ignore_ascii_case(&name));
    PossibleValuesParser::new(FileHash::ALL.map(FileHash::name))
        .try_map(move |name| named(name).ok_or("unknown hash"))
}
