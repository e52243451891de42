//! Changing headers and marks.

use std::net::{IpAddr, SocketAddr};

use flowmill_core::Setup;
use flowmill_core::{Context, Direction, Forwarded, Interest, Module, Verdict};
use ipnet::IpNet;

use crate::SetupError;
use crate::error::check_protocol;

/// Rewrites the packets that an inline engine sends on, and keeps their checksums right.
///
/// For anything else, such as changing payloads, write a module with [`Module::on_forward`].
///
/// ```
/// # use flowmill_modules::Rewriter;
/// let rewriter = Rewriter::new().mark("bittorrent", 2).dscp("sip", 46).map_port(80, 8080);
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Rewriter {
    addresses: Vec<[IpNet; 2]>,
    ports: Vec<[u16; 2]>,
    marks: Vec<(String, u32)>,
    classes: Vec<(String, u8)>,
    ttl: Option<u8>,
}

impl Rewriter {
    /// One that changes nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives a protocol's packets this [mark](Forwarded::set_mark), from the one that identifies it on.
    pub fn mark(mut self, protocol: &str, mark: u32) -> Self {
        self.marks.push((protocol.into(), mark));
        self
    }

    /// The same for the [class of service](Forwarded::set_dscp).
    pub fn dscp(mut self, protocol: &str, dscp: u8) -> Self {
        self.classes.push((protocol.into(), dscp));
        self
    }

    /// Sets the time to live or hop limit of all but ICMPv6, whose neighbour discovery depends on it.
    pub fn ttl(self, ttl: u8) -> Self {
        Self { ttl: Some(ttl), ..self }
    }

    /// Sends packets for an address or prefix `from`, such as `192.0.2.0/24`, to the same place in `to`,
    /// and makes packets from `to` come from `from`.
    ///
    /// Each flow is [translated](Context::translate), so modules see it with the addresses of its first packet.
    /// ARP, and the addresses inside payloads, stay as they are.
    pub fn map_address(mut self, from: &str, to: &str) -> Result<Self, SetupError> {
        let (from, to) = (prefix(from)?, prefix(to)?);
        if (from.prefix_len(), from.max_prefix_len()) != (to.prefix_len(), to.max_prefix_len()) {
            return Err(SetupError::new(format!("{from} and {to} are not of the same size and IP version")));
        }
        self.addresses.push([from, to]);
        Ok(self)
    }

    /// The same for a port of TCP and UDP.
    pub fn map_port(mut self, from: u16, to: u16) -> Self {
        self.ports.push([from, to]);
        self
    }

    /// Takes an end from side `old` of the first mappings that have it to their other side.
    fn map(&self, end: SocketAddr, old: usize) -> SocketAddr {
        let address = self.addresses.iter().find(|pair| pair[old].contains(&end.ip())).map(|pair| {
            match (pair[1 - old], end.ip()) {
                (IpNet::V4(net), IpAddr::V4(address)) => IpAddr::V4(net.network() | address & net.hostmask()),
                (IpNet::V6(net), IpAddr::V6(address)) => IpAddr::V6(net.network() | address & net.hostmask()),
                (_, address) => address,
            }
        });
        let port = self.ports.iter().find(|pair| pair[old] == end.port()).map(|pair| pair[1 - old]);
        SocketAddr::new(address.unwrap_or(end.ip()), port.unwrap_or(end.port()))
    }
}

/// An address, or a prefix such as `10.0.0.0/8`.
pub(crate) fn prefix(text: &str) -> Result<IpNet, SetupError> {
    let parsed = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
    parsed
        .map(|net| net.trunc())
        .map_err(|_| SetupError::new(format!("`{text:.60}` is no address or prefix")))
}

fn of_protocol<T: Copy>(values: &[(String, T)], protocol: Option<&str>) -> Option<T> {
    values
        .iter()
        .find(|value| protocol.is_some_and(|name| value.0.eq_ignore_ascii_case(name)))
        .map(|value| value.1)
}

impl Module for Rewriter {
    type FlowState = ();
    const NAME: &'static str = "rewriter";

    fn interest(&self) -> Interest {
        if !self.marks.is_empty() || !self.classes.is_empty() {
            Interest::flows().forwarded().protocols().passively()
        } else if self.ttl.is_some() {
            Interest::flows().forwarded()
        } else {
            Interest::flows()
        }
    }

    fn prepare(&mut self, setup: &mut Setup<'_>) {
        let mut names =
            self.marks.iter().map(|mark| &mark.0).chain(self.classes.iter().map(|class| &class.0));
        setup.refusal =
            names.try_for_each(|name| check_protocol(name, setup.protocols)).err().map(Into::into);
    }

    fn on_flow_start(&mut self, cx: &mut Context<'_, Self>) -> Verdict {
        let direction = cx.direction().unwrap_or(Direction::ToServer);
        let own = Direction::BOTH.map(|direction| cx.flow.sender(direction));
        let mut mapped = own;
        mapped[direction] = self.map(own[direction], 1);
        mapped[direction.reverse()] = self.map(own[direction.reverse()], 0);
        if mapped != own {
            cx.translate(mapped[Direction::ToServer], mapped[Direction::ToClient]);
        }
        Verdict::Pass
    }

    fn on_forward(&mut self, cx: &mut Context<'_, Self>, packet: &mut Forwarded<'_>) -> Verdict {
        if let Some(mark) = of_protocol(&self.marks, cx.flow.protocol()) {
            packet.set_mark(mark);
        }
        if let Some(dscp) = of_protocol(&self.classes, cx.flow.protocol()) {
            packet.set_dscp(dscp);
        }
        if let Some(ttl) = self.ttl.filter(|_| cx.flow.transport() != flowmill_packet::Transport::ICMPV6) {
            packet.set_ttl(ttl);
        }
        Verdict::Pass
    }
}
