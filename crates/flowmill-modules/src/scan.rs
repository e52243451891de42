//! Port scans and host sweeps.
//!
//! Busy clients and servers also reach many ports and hosts, so only flows that came to nothing count.
//! Pipelines report those as they end, and the output stage, which sees all of them, does the counting.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use flowmill_core::Direction::{ToClient, ToServer};
use flowmill_core::{Collector, Note, Setup};
use flowmill_core::{Context, Counts, Direction, Fields, Flow, Interest, Module};
use flowmill_packet::tcp_flags::{ACK, RST, SYN};
use flowmill_packet::{Timestamp, Transport};

use crate::{Origin, Recent, Recorder};

/// The most sources that are watched at a time, counting each once for every host and every port it tried.
const MOST_WATCHED: usize = 1 << 17;
const MOST_TARGETS: usize = 1024;

/// What a scanner varies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ScanKind {
    /// Many ports of one host.
    Ports,
    /// One port of many hosts, or pings to many.
    Hosts,
}

/// A scan that has reached its threshold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Scan {
    /// What was varied.
    pub kind: ScanKind,
    /// The scanner.
    pub source: IpAddr,
    /// What it probed with.
    pub transport: Transport,
    /// The target of the probe that reached the threshold. Its host or its port is that of all.
    pub target: SocketAddr,
    /// The number of ports or hosts.
    pub count: usize,
    /// The times of the first and the last of those probes.
    pub span: (Timestamp, Timestamp),
}

type Callback = Arc<dyn Fn(&Scan) + Send + Sync>;

/// Reports sources that try many ports of a host, or one port of many hosts, in vain.
///
/// A probe is a TCP flow that never opens, or a UDP flow or ping with no reply. It counts once its flow has
/// ended, which for an unanswered one takes [a minute](flowmill_core::Limits::transient_timeout).
/// A scan is reported once in each window, as a `scan` event in
/// the run's output (`Builder::output`), and the same on any number of pipelines.
#[derive(Clone)]
#[must_use]
pub struct ScanDetector {
    ports: usize,
    hosts: usize,
    window: Duration,
    callback: Option<Callback>,
}

impl ScanDetector {
    /// A detector for 20 ports or 25 hosts within five minutes.
    pub fn new() -> Self {
        Self { ports: 20, hosts: 25, window: Duration::from_secs(300), callback: None }
    }

    /// Sets how many ports make a port scan, from 2 to 1,024.
    pub fn ports(self, count: usize) -> Self {
        Self { ports: count.clamp(2, MOST_TARGETS), ..self }
    }

    /// Sets how many hosts make a sweep, from 2 to 1,024.
    pub fn hosts(self, count: usize) -> Self {
        Self { hosts: count.clamp(2, MOST_TARGETS), ..self }
    }

    /// Sets the time within which they must have been tried.
    pub fn window(self, window: Duration) -> Self {
        Self { window, ..self }
    }

    /// Gives each scan to `callback`, on the thread that started the run, in place of writing an event.
    pub fn on_scan(self, callback: impl Fn(&Scan) + Send + Sync + 'static) -> Self {
        Self { callback: Some(Arc::new(callback)), ..self }
    }
}

impl Default for ScanDetector {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for ScanDetector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ScanDetector({} ports or {} hosts in {:?})", self.ports, self.hosts, self.window)
    }
}

/// The direction of the probe, if the flow is one.
fn probe(flow: &Flow) -> Option<Direction> {
    let (client, server, is_unanswered) = (flow.client(), flow.server(), flow.packets(ToClient) == 0);
    let direction = match flow.transport() {
        // SYN, FIN, null and Xmas probes have no ACK. Without a SYN, the flow's client is only a guess.
        Transport::TCP => Direction::BOTH.into_iter().find(|&direction| {
            let flags = flow.tcp_flags(direction);
            flow.packets(direction) > 0 && flags & ACK == 0 && flags & (SYN | RST) != RST
        })?,
        // Where only one direction is captured, a server's replies go from a low port to many high ones.
        Transport::UDP if is_unanswered && (client.port() >= 1024 || server.port() < 1024) => ToServer,
        Transport::ICMP if is_unanswered && client.port() == 8 => ToServer,
        Transport::ICMPV6 if is_unanswered && client.port() == 128 => ToServer,
        _ => return None,
    };
    let target = flow.sender(direction.reverse()).ip();
    (!target.is_multicast() && target != IpAddr::from([255; 4])).then_some(direction)
}

impl Module for ScanDetector {
    type FlowState = ();

    fn interest(&self) -> Interest {
        Interest::flows()
    }

    fn prepare(&mut self, setup: &mut Setup<'_>) {
        let delay = setup.limits.transient_timeout;
        setup.collect(|| Watcher {
            settings: self.clone(),
            delay,
            watched: Recent::new(MOST_WATCHED),
            recorder: Recorder::default(),
            found: [0; 2],
        });
    }

    fn on_flow_end(&mut self, cx: &mut Context<'_, Self>) {
        if let Some(direction) = probe(cx.flow) {
            cx.note(direction as u64, None, |_| {});
        }
    }
}

#[derive(Default)]
struct Trail {
    /// Distinct targets, in order of time.
    probes: Vec<(Timestamp, SocketAddr)>,
    reported: Option<Timestamp>,
}

impl Trail {
    /// Adds a probe, and returns the span of `count` that lie within `window`.
    /// A refused probe ends long before an earlier one that is ignored, so they come out of order.
    fn add(
        &mut self,
        probe: (Timestamp, SocketAddr),
        count: usize,
        window: Duration,
    ) -> Option<(Timestamp, Timestamp)> {
        if self.reported.is_some_and(|reported| probe.0.since(reported) <= window) {
            return None;
        }
        self.probes.retain(|earlier| earlier.1 != probe.1);
        self.probes.reserve_exact(1);
        self.probes.insert(self.probes.partition_point(|earlier| earlier.0 <= probe.0), probe);
        let mut spans = self.probes.windows(count).map(|run| (run[0].0, run[count - 1].0));
        let span = spans.find(|(first, last)| last.since(*first) <= window);
        match span {
            Some((_, last)) => *self = Self { probes: Vec::new(), reported: Some(last) },
            None if self.probes.len() > count => drop(self.probes.remove(0)),
            None => {}
        }
        span
    }
}

struct Watcher {
    settings: ScanDetector,
    /// How much later than a probe an earlier one may still be reported.
    delay: Duration,
    /// By the source, and the part of the target that stays the same.
    watched: Recent<(ScanKind, Transport, IpAddr, SocketAddr), Trail>,
    recorder: Recorder,
    found: [u64; 2],
}

impl Watcher {
    fn log(&mut self, scan: &Scan, flow: (&Flow, Direction), out: &mut Vec<u8>) {
        let mut json = self.recorder.start(flow, (scan.span.1, Origin::default()), "scan", out);
        json.open_group("scan");
        json.bytes("type", if scan.kind == ScanKind::Ports { b"port_scan" } else { b"host_sweep" });
        json.number("count", scan.count as u64);
        json.number("age", scan.span.1.since(scan.span.0).as_secs());
        json.finish();
    }
}

impl Collector for Watcher {
    fn take(&mut self, note: &Note, out: &mut Vec<u8>) -> bool {
        let (flow, direction) = (&note.flow, Direction::BOTH[note.code as usize]);
        let (source, target, transport) =
            (flow.sender(direction).ip(), flow.sender(direction.reverse()), flow.transport());
        let (time, window) = (flow.first_seen(), self.settings.window);
        let kinds = [
            (ScanKind::Hosts, self.settings.hosts, SocketAddr::new([0; 4].into(), target.port())),
            (ScanKind::Ports, self.settings.ports, SocketAddr::new(target.ip(), 0)),
        ];
        for (kind, count, fixed) in kinds.into_iter().take(1 + usize::from(transport.has_ports())) {
            let (until, trail) = self.watched.entry((kind, transport, source, fixed), time);
            *until = time.after(window.saturating_add(self.delay)).max(*until);
            let Some(span) = trail.add((time, target), count, window) else { continue };
            let scan = Scan { kind, source, transport, target, count, span };
            self.found[kind as usize] += 1;
            match &self.settings.callback {
                Some(callback) => callback(&scan),
                None => self.log(&scan, (flow, direction), out),
            }
        }
        false
    }

    fn count(&self, counters: &mut Counts) {
        counters.note("scan.port_scans", self.found[ScanKind::Ports as usize]);
        counters.note("scan.host_sweeps", self.found[ScanKind::Hosts as usize]);
        counters.note("scan.table_full", self.watched.lost);
    }
}
