//! What real sockets hear of a drop.

use std::io::ErrorKind::{ConnectionRefused, ConnectionReset, WouldBlock};
use std::io::Write;
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::time::Duration;

use flowmill_traffic::lab::Host;

use crate::evasion::RULE;
use crate::support::{Folder, MODES, Network, SERVER, Sensor, drain, pair};

#[test]
fn a_dropped_connection_stays_dead_after_a_restart() {
    for network in MODES.map(Network::new) {
        let options = format!("--rules {}", network.site.write("rules", RULE));
        let sensor = network.inline(&options);
        let [mut client, server] = network.pair();
        for part in ["SECRET", "WORD"] {
            client.write_all(part.as_bytes()).unwrap();
            std::thread::sleep(Duration::from_millis(100));
        }
        sensor.stop();
        let _sensor = network.inline(&options);
        // The client's next retransmission comes within this time.
        std::thread::sleep(Duration::from_secs(2));
        assert_eq!(drain(&server), (b"SECRET".to_vec(), Some(ConnectionReset)));
    }
}

#[test]
fn reject_rules_reset_the_ends_that_they_name() {
    for network in MODES.map(Network::new) {
        for (action, senders_end) in
            [("reject", ConnectionReset), ("rejectdst", WouldBlock), ("rejectboth", ConnectionReset)]
        {
            let _sensor = network
                .inline(&format!("--rules {}", network.site.write("rules", RULE.replace("drop", action))));
            let mut ends = network.pair();
            ends[0].write_all(b"SECRETWORD").unwrap();
            assert_eq!(
                ends.each_ref().map(drain),
                [senders_end, ConnectionReset].map(|end| (vec![], Some(end))),
                "{action}"
            );
        }
    }
}

#[test]
fn the_firewall_rejects_as_a_closed_port_does_within_its_rate() {
    for network in MODES.map(Network::new) {
        let rules = network.site.write("rules", "default reject");
        let sensor = network.inline(&format!("--firewall {rules} --replies-per-second 20"));
        let _listener = network.server.within(|| TcpListener::bind((SERVER, 5001))).unwrap();
        let address = flowmill_traffic::endpoint(&format!("{SERVER}:5001"));
        let connected =
            network.client.within(|| TcpStream::connect_timeout(&address, Duration::from_secs(3)));
        assert_eq!(connected.unwrap_err().kind(), ConnectionRefused);
        let [client, _server] = network.datagram_sockets();
        client.send(b"a").unwrap();
        assert_eq!(client.recv(&mut [0]).unwrap_err().kind(), ConnectionRefused);
        (0..500).for_each(|_| _ = client.send(b"a"));
        let counters = &sensor.stop().0["counters"];
        assert!(
            counters["reject.unreachables"].as_u64() <= Some(40)
                && counters["reject.rate_limit"].as_u64() > Some(200),
            "{counters}"
        );
    }
}

#[test]
fn replies_pass_the_queue_of_the_host_that_makes_them() {
    let ([host], folder) = (Host::several(), Folder::new());
    host.sh("echo 0 > /proc/sys/net/ipv6/conf/lo/disable_ipv6
        for tool in iptables ip6tables; do for chain in INPUT OUTPUT; do $tool -A $chain -j NFQUEUE --queue-num 1; done; done");
    let rules = folder.write("rules", r#"reject ip any any -> any any (content:"SECRETWORD"; sid:1;)"#);
    let _sensor = Sensor::start(&host, &format!("inline --nfqueue 1 --rules {rules}"));
    for address in ["127.0.0.1", "::1"] {
        let mut ends = pair(&host, &host, address);
        ends[0].write_all(b"SECRETWORD").unwrap();
        assert_eq!(ends.each_ref().map(|end| drain(end).1), [Some(ConnectionReset); 2], "{address}");
        let [client, server] = [0, 7].map(|port| host.within(|| UdpSocket::bind((address, port))).unwrap());
        client.connect(server.local_addr().unwrap()).unwrap();
        client.set_read_timeout(Some(Duration::from_secs(2))).unwrap();
        client.send(b"SECRETWORD").unwrap();
        assert_eq!(client.recv(&mut [0]).unwrap_err().kind(), ConnectionRefused, "{address}");
    }
}
