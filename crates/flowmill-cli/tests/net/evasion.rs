//! Ways to show the middlebox other bytes than the receiver takes, between real TCP stacks.

use std::io::{ErrorKind, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use flowmill_traffic::lab::Host;
use flowmill_traffic::wire::{self, ACK};
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketType, ipproto};

use crate::support::{Folder, MODES, Network, Sensor, drain, is_answered, pair};

pub const RULE: &str = r#"drop tcp any any -> any 5001 (content:"SECRETWORD"; sid:1;)"#;

/// A real connection whose client can also send segments of its own making.
struct Forger {
    socket: std::os::fd::OwnedFd,
    ends: [TcpStream; 2],
    seq: u32,
    ack: u32,
}

impl Forger {
    fn new(network: &Network) -> Self {
        let open = |protocol| {
            network
                .client
                .within(|| net::socket(AddressFamily::INET, SocketType::RAW, Some(protocol)))
                .unwrap()
        };
        let listener = open(ipproto::TCP);
        let ends = network.pair();
        let mut syn_ack = [0; 100];
        net::recv(&listener, &mut syn_ack, RecvFlags::empty()).unwrap();
        let [seq, ack] = [24, 28].map(|at| u32::from_be_bytes(syn_ack[at..at + 4].try_into().unwrap()));
        Self { socket: open(ipproto::RAW), ends, seq: ack, ack: seq.wrapping_add(1) }
    }

    fn send(&self, bytes: &[u8], is_damaged: bool) {
        let ends: [SocketAddr; 2] = [self.ends[0].local_addr().unwrap(), self.ends[0].peer_addr().unwrap()];
        let mut packet = wire::tcp(ends, self.seq, self.ack, ACK, bytes);
        packet[36] ^= u8::from(is_damaged);
        net::sendto(&self.socket, &packet, SendFlags::empty(), &SocketAddr::new(ends[1].ip(), 0)).unwrap();
        std::thread::sleep(Duration::from_millis(100));
    }
}

#[test]
fn harmless_bytes_with_a_wrong_checksum_hide_nothing() {
    for network in MODES.map(Network::new) {
        let sensor = network.inline(&format!("--rules {}", network.site.write("rules", RULE)));
        let forger = Forger::new(&network);
        forger.send(b"harmless..", true);
        (&forger.ends[0]).write_all(b"SECRETWORD").unwrap();
        assert_eq!(drain(&forger.ends[1]), (vec![], Some(ErrorKind::ConnectionReset)));
        let stats = sensor.stop().0;
        assert!(stats["alerts"] == 1 && stats["dropped"]["limit.decoding"] == 1, "{stats}");
    }
}

#[test]
fn harmless_bytes_that_are_lost_behind_the_middlebox_are_what_arrives() {
    for network in MODES.map(Network::new) {
        let sensor = network.inline(&format!("--rules {}", network.site.write("rules", RULE)));
        let forger = Forger::new(&network);
        network.server.sh("iptables -A INPUT -p tcp -j DROP");
        forger.send(b"harmless..", false);
        network.server.sh("iptables -F INPUT");
        (&forger.ends[0]).write_all(b"SECRETWORD").unwrap();
        forger.ends[0].shutdown(std::net::Shutdown::Write).unwrap();
        assert_eq!(drain(&forger.ends[1]), (b"harmless..".to_vec(), None));
        assert_eq!(sensor.stop().0["counters"]["tcp.overlap_diff_data"], 1);
    }
}

#[test]
fn the_end_of_a_full_loopback_segment_is_inspected_and_bulk_still_flows() {
    // A connection from before the start has not had its segment size lowered.
    for is_older in [false, true] {
        let ([host], folder) = (Host::several(), Folder::new());
        let older = is_older.then(|| pair(&host, &host, "127.0.0.1"));
        host.sh("iptables -A OUTPUT -j NFQUEUE --queue-num 1");
        let sensor =
            Sensor::start(&host, &format!("inline --nfqueue 1 --rules {}", folder.write("rules", RULE)));
        let [mut client, server] = older.unwrap_or_else(|| pair(&host, &host, "127.0.0.1"));
        let bulk = vec![b'.'; if is_older { 1 << 20 } else { 50 << 20 }];
        // The word ends a segment of loopback's full size.
        let last = [&bulk[..65_483 - 10], b"SECRETWORD"].concat();
        let (received, _) = std::thread::scope(|scope| {
            let reader = scope.spawn(|| drain(&server));
            client.write_all(&bulk).unwrap();
            std::thread::sleep(Duration::from_secs(if is_older { 2 } else { 1 }));
            client.write_all(&last).unwrap();
            reader.join().unwrap()
        });
        let stats = sensor.stop().0;
        assert!(
            received.len() >= bulk.len() && !received.ends_with(b"SECRETWORD"),
            "{} {stats}",
            received.len()
        );
        assert_eq!(stats["alerts"], 1, "{stats}");
    }
}

#[test]
fn a_huge_header_takes_no_request_past_a_drop_rule() {
    let rule = r#"drop http any any -> any any (http.user_agent; content:"evil"; sid:1;)"#;
    for network in MODES.map(Network::new) {
        let sensor = network.inline(&format!("--rules {}", network.site.write("rules", rule)));
        assert!(is_answered(
            &network.connect(),
            &["GET /small HTTP/1.1\r\nHost: a\r\nUser-Agent: kind\r\n\r\n"]
        ));
        let [mut client, server] = network.pair();
        let request = format!("GET / HTTP/1.1\r\nA: {}\r\nUser-Agent: evil\r\n\r\n", "a".repeat(600_000));
        client.set_write_timeout(Some(Duration::from_secs(2))).unwrap();
        let (received, end) = std::thread::scope(|scope| {
            scope.spawn(|| client.write_all(request.as_bytes()));
            drain(&server)
        });
        assert!(received.len() < 600_000 && end == Some(ErrorKind::ConnectionReset));
        assert!(sensor.stop().0["dropped"]["limit.parsers"].as_u64() > Some(0));
    }
}
