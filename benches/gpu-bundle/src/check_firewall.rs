//! The device's firewall decides as the CPU's does, with many rules that overlap.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use anyhow::{Result, ensure};
use flowmill::experimental::{DeviceModule, DevicePipeline};
use flowmill::modules::FirewallRules;
use flowmill::{Outcome, Timestamp};
use flowmill_traffic::Frame;
use flowmill_traffic::wire::{self, SYN};
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::Tally;

/// One of a few hundred, which lie at both ends of the space and in its middle.
fn address(rng: &mut SmallRng, is_ipv6: bool) -> IpAddr {
    let base = [0x0A00, 0x7FFF, 0xFFFF][rng.random_range(0..3)] << 16 | [0, 0xFFC0][rng.random_range(0..2)];
    let number: u32 = base + rng.random_range(0..64);
    if is_ipv6 { Ipv6Addr::from(u128::from(number) << 96 | 1).into() } else { Ipv4Addr::from(number).into() }
}

fn port(rng: &mut SmallRng) -> u16 {
    [1, 65_500][rng.random_range(0..2)] + rng.random_range(0..36)
}

fn prefix(rng: &mut SmallRng) -> String {
    let is_ipv6: bool = rng.random();
    let len = [8, 27, 29, 31, 32][rng.random_range(0..5)];
    match address(rng, is_ipv6) {
        IpAddr::V4(address) => {
            format!("{}/{len}", Ipv4Addr::from(address.to_bits() >> (32 - len) << (32 - len)))
        }
        IpAddr::V6(address) => {
            format!("{}/{len}", Ipv6Addr::from(address.to_bits() >> (128 - len) << (128 - len)))
        }
    }
}

fn port_range(rng: &mut SmallRng) -> String {
    let first = port(rng);
    format!("{first}-{}", first.saturating_add(rng.random_range(0..9)))
}

fn rule(rng: &mut SmallRng) -> String {
    let starts = ["accept", "drop", "accept tcp", "drop tcp", "accept udp", "drop udp"];
    let mut rule: String = starts.choose(rng).copied().unwrap_or_default().into();
    type Item = fn(&mut SmallRng) -> String;
    let fields: [(&str, Item); 4] =
        [("from", prefix), ("to", prefix), ("sport", port_range), ("port", port_range)];
    for (name, item) in fields {
        let items: Vec<String> = (0..rng.random_range(0..4)).map(|_| item(rng)).collect();
        if !items.is_empty() {
            rule += &format!(" {name} {}", items.join(","));
        }
    }
    rule + "\n"
}

fn opening(rng: &mut SmallRng) -> (Timestamp, Frame) {
    let is_ipv6: bool = rng.random();
    let ends = [(); 2].map(|()| SocketAddr::new(address(rng, is_ipv6), port(rng)));
    let packet =
        if rng.random() { wire::tcp(ends, 0, 0, SYN, b"") } else { wire::udp(ends[0], ends[1], b"a") };
    (Timestamp::from_secs(1), wire::ethernet(&packet))
}

pub fn random_rules(tally: &mut Tally) -> Result<()> {
    let rng = &mut SmallRng::seed_from_u64(11);
    let mut drops: usize = 0;
    for count in [0, 1, 3, 10, 30, 30, 100, 100, 1000] {
        let default = ["default accept\n", "default drop\n"][rng.random_range(0..2)];
        let text: String = (0..count).map(|_| rule(rng)).chain([default.into()]).collect();
        let builder = DevicePipeline::builder()
            .flows(1 << 14)
            .module(DeviceModule::firewall(&FirewallRules::parse(&text)?)?);
        let mut frames: Vec<(Timestamp, Frame)> = (0..2000).map(|_| opening(rng)).collect();
        let expected = builder.clone().build_on_cpu()?.feed(&mut frames)?.outcomes;
        let mut pipeline = builder.build()?;
        ensure!(pipeline.feed(&mut frames)?.outcomes == expected, "{count} rules decide otherwise");
        drops += expected.iter().filter(|&&outcome| outcome == Outcome::Drop).count();
        tally.add(pipeline.finish()?.1);
    }
    ensure!((2000..16_000).contains(&drops), "{drops} drops show nothing");
    Ok(())
}
