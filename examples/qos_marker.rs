//! Marks packets by their protocol, so that `tc` can shape them. It needs Linux and root, on a router:
//!
//! ```sh
//! iptables -t mangle -A FORWARD -j NFQUEUE --queue-num 0 --queue-bypass
//! tc qdisc add dev eth0 root handle 1: htb
//! tc class add dev eth0 parent 1: classid 1:3 htb rate 1mbit
//! tc filter add dev eth0 parent 1: handle 3 fw classid 1:3
//! qos_marker 0
//! ```
#![cfg_attr(not(target_os = "linux"), allow(unused))]

use anyhow::{Context as _, Result};
use flowmill::{Context, Engine, Forwarded, Interest, Module, Verdict};

struct Marker;

impl Module for Marker {
    type FlowState = ();

    fn interest(&self) -> Interest {
        Interest::flows().protocols().forwarded().passively()
    }

    fn on_forward(&mut self, cx: &mut Context<'_, Self>, packet: &mut Forwarded<'_>) -> Verdict {
        match cx.flow.protocol() {
            Some("sip" | "ssh" | "dns") => packet.set_mark(1),
            Some("http" | "tls" | "quic") => packet.set_mark(2),
            Some("bittorrent" | "edonkey") => packet.set_mark(3),
            _ => {}
        }
        Verdict::Pass
    }
}

fn main() -> Result<()> {
    let queue: u16 = std::env::args().nth(1).context("usage: qos_marker QUEUE")?.parse()?;
    let engine = Engine::builder().module(|_| Marker);
    #[cfg(target_os = "linux")]
    engine.run(flowmill::live::NfQueue::open(queue)?)?;
    anyhow::bail!("NFQUEUE needs Linux")
}
