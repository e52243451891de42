//! Gives each connection for a virtual address to the server that has the fewest, and logs events and alerts.
//! The servers see the clients' own addresses, so their replies must come back through the balancer.
//!
//! `cargo run --example load_balancer -- 198.51.100.1:80 10.0.0.11:8080,10.0.0.12:8080 examples/captures/sample.pcap`
//!
//! On a router, queue packets before they are routed: `iptables -t mangle -A PREROUTING -j NFQUEUE --queue-num 0`.
//! A bridge leaves MAC addresses alone, so there the servers must all be behind one next hop.

mod place;

use std::net::SocketAddr;

use anyhow::{Result, bail};
use flowmill::rules::{Ids, Rules};
use flowmill::{Context, Engine, Interest, Module, Verdict, modules::EveLog};

/// A request and its response are one flow, so a rule on one can set a bit for a rule on the other.
const RULES: &str = r#"
alert http any any -> any any (http.uri; content:"/favicon"; flowbits:set,icon; noalert; sid:1;)
alert http any any -> any any (msg:"No icon"; flowbits:isset,icon; http.stat_code; content:"404"; sid:2;)"#;

/// Each pipeline counts its own connections.
#[derive(Clone)]
struct Balancer {
    address: SocketAddr,
    servers: Vec<Server>,
}

#[derive(Clone)]
struct Server {
    address: SocketAddr,
    connections: u64,
}

impl Module for Balancer {
    /// The index of the flow's server.
    type FlowState = Option<usize>;

    fn interest(&self) -> Interest {
        Interest::flows()
    }

    fn on_flow_start(&mut self, cx: &mut Context<'_, Self>) -> Verdict {
        let idlest = self.servers.iter_mut().enumerate().min_by_key(|(_, server)| server.connections);
        if let Some((index, server)) = idlest.filter(|_| cx.flow.server() == self.address) {
            server.connections += 1;
            *cx.state = Some(index);
            cx.translate(cx.flow.client(), server.address);
        }
        Verdict::Pass
    }

    fn on_flow_end(&mut self, cx: &mut Context<'_, Self>) {
        if let Some(index) = *cx.state {
            self.servers[index].connections -= 1;
        }
    }
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [address, servers, place @ ..] = &arguments[..] else {
        bail!("usage: load_balancer ADDRESS:PORT SERVER:PORT,... PLACE")
    };
    let server = |address: &str| Ok(Server { address: address.parse()?, connections: 0 });
    let balancer = Balancer {
        address: address.parse()?,
        servers: servers.split(',').map(server).collect::<Result<_>>()?,
    };
    let ids = Ids::new(&Rules::parse(RULES)?);
    let engine = Engine::builder().module(move |_| balancer.clone()).module(move |_| ids.clone());
    place::run(engine.module(|_| EveLog::new()), place)
}
