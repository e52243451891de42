//! The related flows that parsers have announced, and that have not begun yet.

use std::collections::{HashMap, VecDeque};
use std::net::{IpAddr, SocketAddr};

use flowmill_core::internal::Parent;
use flowmill_core::{Direction, Flow};
use flowmill_flow::Tick;
use flowmill_packet::Transport;

use crate::ingress::Steering;
use crate::protocol::ProtocolId;

/// The seconds for which a flow is expected.
const LIFETIME: Tick = 60;
/// The most flows that one host is expected to open to another. Beyond it, the oldest is forgotten.
const MOST_FOR_HOSTS: usize = 256;
/// The most in one pipeline. Beyond it, announcements are refused.
const MOST: usize = 1 << 16;

/// The host that opens a flow, the one that listens, and the zone of the two.
type Hosts = (IpAddr, IpAddr, u32);

pub(super) struct Expectation {
    transport: Transport,
    port: u16,
    pub protocol: ProtocolId,
    pub parent: Parent,
    until: Tick,
}

pub(super) struct Expectations {
    pub steering: Steering,
    /// Each list has the oldest first.
    by_hosts: HashMap<Hosts, VecDeque<Expectation>>,
    len: usize,
    now: Tick,
}

impl Expectations {
    pub(super) fn new(steering: Steering) -> Self {
        Self { steering, by_hosts: HashMap::new(), len: 0, now: 0 }
    }

    /// Expects the end of `parent` that sends in `direction` to open a flow to `port` of the other.
    /// If that or an earlier flow will be missed, the error is the name of a counter that says why.
    pub(super) fn add(
        &mut self,
        parent: Parent,
        protocol: ProtocolId,
        (transport, direction, port): (Transport, Direction, u16),
    ) -> Result<(), &'static str> {
        // The two flows would meet on one pipeline only by chance, and results must not depend on that.
        if !self.steering.goes_by_hosts(&parent.flow.key) || self.steering.spreads_port(port) {
            return Err("related.spread_port");
        } else if self.len == MOST {
            return Err("related.limit");
        }
        let hosts = (
            parent.flow.sender(direction).ip(),
            parent.flow.sender(direction.reverse()).ip(),
            parent.flow.key.zone(),
        );
        let list = self.by_hosts.entry(hosts).or_default();
        self.len -= list.len();
        list.retain(|earlier| (earlier.transport, earlier.port) != (transport, port));
        let is_full = list.len() == MOST_FOR_HOSTS;
        if is_full {
            list.pop_front();
        }
        list.reserve_exact(1);
        list.push_back(Expectation { transport, port, protocol, parent, until: self.now + LIFETIME });
        self.len += list.len();
        if is_full { Err("related.limit") } else { Ok(()) }
    }

    /// The expectation that a new flow meets. Each is met once.
    #[inline]
    pub(super) fn take(&mut self, flow: &Flow) -> Option<Expectation> {
        if self.len == 0 || !self.steering.goes_by_hosts(&flow.key) {
            return None;
        }
        let server: SocketAddr = flow.server();
        let hosts = (flow.client().ip(), server.ip(), flow.key.zone());
        let list = self.by_hosts.get_mut(&hosts)?;
        let place =
            list.iter().position(|one| (one.transport, one.port) == (flow.transport(), server.port()))?;
        let expectation = list.remove(place);
        if list.is_empty() {
            self.by_hosts.remove(&hosts);
        }
        self.len -= 1;
        expectation
    }

    /// Moves the clock on, and forgets the flows that have not come in time.
    pub(super) fn advance(&mut self, now: Tick) {
        self.now = now;
        if self.len > 0 {
            self.by_hosts.retain(|_, list| {
                while list.pop_front_if(|oldest| oldest.until < now).is_some() {
                    self.len -= 1;
                }
                !list.is_empty()
            });
        }
    }
}
