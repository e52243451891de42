//! Which pipeline, and which of several sensors, a flow belongs to.
//!
//! A related flow, such as a data connection of FTP, must reach the pipeline of the flow that announces it, and
//! the two have only their hosts in common. But many connections between two hosts should use all pipelines.
//! So flows with the port of a well-known service are spread by their five-tuples, and all others go by their hosts.

use std::sync::Arc;

use flowmill_packet::{FlowKey, Side};

/// The ports below 1024 are spread, except those of FTP, TFTP, the port mappers, RTSP and FTPS, which announce flows.
const ANNOUNCING_PORTS: [u16; 8] = [20, 21, 69, 111, 135, 554, 989, 990];

/// The higher ports that are spread. They lie below the ranges from which systems choose ports.
const SERVICE_PORTS: [u16; 42] = [
    1080, 1194, 1433, 1521, 1812, 1813, 1883, 2049, 2379, 3000, 3128, 3260, 3306, 3389, 4222, 4433, 4443,
    5000, 5001, 5201, 5222, 5353, 5432, 5671, 5672, 5900, 6379, 6443, 8000, 8008, 8080, 8081, 8088, 8443,
    8883, 8888, 9000, 9042, 9092, 9200, 9443, 9878,
];

/// One of so many equal parts, such as a pipeline among all.
#[derive(Clone, Copy)]
pub(crate) struct Share {
    pub index: usize,
    pub count: usize,
}

impl Share {
    pub(crate) const ALL: Self = Self { index: 0, count: 1 };
}

/// The flows that this sensor inspects, where several see the same packets.
#[derive(Clone, Copy)]
pub(crate) struct Shard {
    pub share: Share,
    /// Whether all flows between two hosts belong to one shard.
    pub is_by_hosts: bool,
}

impl Shard {
    #[inline(always)]
    pub(super) fn has(self, key: &FlowKey) -> bool {
        let Share { index, count } = self.share;
        count == 1 || index == if self.is_by_hosts { key.hosts().shard(count) } else { key.shard(count) }
    }
}

#[derive(Clone)]
pub(crate) struct Steering {
    /// A bit for each port, which is set if its flows are spread.
    spread_ports: Arc<[u64; 1024]>,
}

impl Default for Steering {
    fn default() -> Self {
        let mut steering = Self { spread_ports: Arc::new([0; _]) };
        for port in (0..1024).chain(SERVICE_PORTS) {
            steering.set_spread(port, !ANNOUNCING_PORTS.contains(&port));
        }
        steering
    }
}

impl Steering {
    /// It suits an engine in which no parser announces flows.
    pub(crate) fn spreading_all() -> Self {
        Self { spread_ports: Arc::new([u64::MAX; _]) }
    }

    pub(crate) fn set_spread(&mut self, port: u16, is_spread: bool) {
        let word = &mut Arc::make_mut(&mut self.spread_ports)[usize::from(port / 64)];
        let bit = 1 << (port % 64);
        *word = if is_spread { *word | bit } else { *word & !bit };
    }

    #[inline(always)]
    pub(crate) fn spreads_port(&self, port: u16) -> bool {
        self.spread_ports[usize::from(port / 64)] >> (port % 64) & 1 != 0
    }

    /// Whether a flow goes by its hosts, so that it can announce flows and be announced.
    #[inline(always)]
    pub(crate) fn goes_by_hosts(&self, key: &FlowKey) -> bool {
        let is_spread = self.spreads_port(key.port(Side::Low)) | self.spreads_port(key.port(Side::High));
        !is_spread && key.transport().has_ports()
    }

    /// Which of `count` equal shares a flow belongs to. It is the same for both directions, and in every run.
    #[inline(always)]
    pub(crate) fn owner(&self, key: &FlowKey, count: usize) -> usize {
        if self.goes_by_hosts(key) { key.hosts().share(count) } else { key.share(count) }
    }
}
