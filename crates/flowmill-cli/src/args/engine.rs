//! The options that set the engine up.

use std::str::FromStr;
use std::time::Duration;

use clap::{Args, ValueEnum, value_parser};
use flowmill::{Builder, Engine, Limits};

use super::pair;

#[derive(Args)]
#[command(next_help_heading = "Engine")]
pub struct EngineOptions {
    /// The number of pipelines [default: suits the usable cores, or on the wire one for each queue or ring]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=256))]
    pub pipelines: Option<u16>,
    /// How the flows of captures reach pipelines
    #[arg(long, value_enum, value_name = "MODE", default_value = "self")]
    dispatch: Dispatch,
    /// Spread the flows with these ports over the pipelines one by one, like those of well-known services
    #[arg(long, value_name = "PORTS", value_delimiter = ',')]
    spread_ports: Vec<u16>,
    /// Keep the flows with these ports together by their hosts, as FTP on the port of another service needs
    #[arg(long, value_name = "PORTS", value_delimiter = ',')]
    group_ports: Vec<u16>,
    /// With --shard, keep all flows between two hosts in one shard, so that related flows are recognised
    #[arg(long)]
    shard_by_hosts: bool,
    /// Leave the placement of threads to the operating system
    #[arg(long)]
    no_pin: bool,
    /// Where patterns are matched
    #[arg(long, value_enum, value_name = "DEVICE", default_value = "cpu")]
    matcher: Matcher,
    /// Skip packets with a wrong IPv4, TCP, UDP or ICMP checksum; `inline` does so by default, and drops them
    #[arg(long, overrides_with = "no_verify_checksums")]
    verify_checksums: bool,
    /// Inspect and forward such packets like any other
    #[arg(long, overrides_with = "verify_checksums")]
    no_verify_checksums: bool,
    /// Tell flows apart by these ids as well as by their five-tuples
    #[arg(long, value_enum, value_name = "IDS", value_delimiter = ',')]
    key_by: Vec<KeyPart>,
    /// The most flows at a time [default: 2097152, or fewer where memory is short]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=1 << 28))]
    max_flows: Option<u32>,
    /// Set a limit on memory, such as parser=256; the option may be repeated [names: reorder, flow-reorder, unacked, flow-unacked, parser, look-back, fragment, dump]
    #[arg(long, value_name = "NAME=MIB", value_parser = pair::<Memory, u32>)]
    max_memory: Vec<(Memory, u32)>,
    /// Set the silence after which a flow ends, such as tcp=7200; the option may be repeated [names: tcp, datagram, transient, linger]
    #[arg(long, value_name = "NAME=SECONDS", value_parser = pair::<Timeout, u32>)]
    timeout: Vec<(Timeout, u32)>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Dispatch {
    /// Another name for self
    Hash,
    /// Each new flow to the pipeline that has lately had the fewest packets
    Shortest,
    /// The pipelines read together, and a symmetric hash chooses each flow's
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

#[derive(Clone, Copy, ValueEnum)]
enum Memory {
    Reorder,
    FlowReorder,
    Unacked,
    FlowUnacked,
    Parser,
    LookBack,
    Fragment,
    Dump,
}

impl FromStr for Memory {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        ValueEnum::from_str(&name.replace('_', "-"), true)
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum Timeout {
    Tcp,
    Datagram,
    Transient,
    Linger,
}

impl FromStr for Timeout {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        ValueEnum::from_str(name, true)
    }
}

impl EngineOptions {
    fn set(&self, limits: &mut Limits) {
        limits.flows = self.max_flows.map_or(limits.flows, |flows| flows as usize);
        for &(name, mebibytes) in &self.max_memory {
            *match name {
                Memory::Reorder => &mut limits.reorder_bytes,
                Memory::FlowReorder => &mut limits.flow_reorder_bytes,
                Memory::Unacked => &mut limits.unacked_bytes,
                Memory::FlowUnacked => &mut limits.flow_unacked_bytes,
                Memory::Parser => &mut limits.parser_bytes,
                Memory::LookBack => &mut limits.look_back_bytes,
                Memory::Fragment => &mut limits.fragment_bytes,
                Memory::Dump => &mut limits.dump_bytes,
            } = (mebibytes as usize).saturating_mul(1 << 20);
        }
        for &(name, seconds) in &self.timeout {
            *match name {
                Timeout::Tcp => &mut limits.tcp_timeout,
                Timeout::Datagram => &mut limits.datagram_timeout,
                Timeout::Transient => &mut limits.transient_timeout,
                Timeout::Linger => &mut limits.linger,
            } = Duration::from_secs(seconds.into());
        }
    }

    pub fn builder(&self) -> Builder {
        let mut builder = Engine::builder()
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
            .shard_by_hosts(self.shard_by_hosts)
            .key_by_vlan(self.key_by.contains(&KeyPart::Vlan))
            .key_by_tunnel(self.key_by.contains(&KeyPart::Tunnel))
            .limits(|limits| self.set(limits));
        for (ports, is_spread) in [(&self.spread_ports, true), (&self.group_ports, false)] {
            builder = ports.iter().fold(builder, |builder, &port| builder.spread_port(port, is_spread));
        }
        if self.verify_checksums || self.no_verify_checksums {
            builder = builder.verify_checksums(self.verify_checksums);
        }
        self.pipelines.into_iter().fold(builder, |builder, count| builder.pipelines(count.into()))
    }
}
