//! `flowmill inline`, as a bridge and on a queue.

use std::time::Duration;

use flowmill_traffic::lab::{Host, Signal};
use flowmill_traffic::{Capture, Sender::Client, datagram};

use crate::support::{Folder, MODES, Mode, Network, Sensor, is_answered, of_type, receive};

const RULES: &str = r#"drop tcp any any -> any 80 (content:"/small?attack"; sid:1;)
    drop http any any -> any any (http.uri; content:"forbidden"; sid:2;)
    drop udp any any -> any any (content:"poison"; sid:3;)"#;

#[test]
fn a_large_download_arrives_intact_past_the_rules() {
    for network in MODES.map(Network::new) {
        let sensor = network.inline(&format!("--rules {}", network.site.write("rules", RULES)));
        network.assert_download_is_intact();
        let (stats, events) = sensor.stop();
        assert_eq!(of_type(&events, "http").next().unwrap()["http"]["length"], 100_000_000);
        println!("{stats}");
    }
}

#[test]
fn a_large_download_arrives_intact_with_losses_on_both_sides() {
    for network in MODES.map(Network::new) {
        // A sender learns at once of a drop in its own firewall, so its lost packets are sent, and go nowhere.
        for host in [&network.client, &network.server] {
            host.sh("sometimes='-m statistic --mode random --probability 0.02'
                iptables -A INPUT $sometimes -j DROP
                iptables -t mangle -A POSTROUTING $sometimes -j TTL --ttl-set 7
                tc qdisc add dev wire clsact
                tc filter add dev wire egress protocol ip u32 match u8 7 0xff at 8 action mirred egress redirect dev lo");
        }
        let sensor = network.inline(&format!("--rules {}", network.site.write("rules", RULES)));
        network.assert_download_is_intact();
        let (stats, events) = sensor.stop();
        println!("{stats}");
        assert_eq!(of_type(&events, "http").next().unwrap()["http"]["length"], 100_000_000);
        for counter in ["tcp.out_of_order", "tcp.retransmitted"] {
            assert!(stats["counters"][counter].as_u64() > Some(500), "{counter}");
        }
    }
}

#[test]
fn a_bridge_completes_the_checksums_that_its_peers_offload() {
    let network = Network::new(Mode::Bridge);
    for host in [&network.client, &network.server] {
        host.sh("ethtool -K wire tx on tso on gso on");
    }
    let _sensor = network.inline("");
    assert!(network.serves("/small", 10));
    network.assert_download_is_intact();
    let [client, server] = network.datagram_sockets();
    client.send(b"summed").unwrap();
    assert_eq!(receive(&server).unwrap(), b"summed");
}

#[test]
fn a_dry_run_inspects_what_the_firewall_would_drop() {
    let network = Network::new(Mode::Queue);
    let [rules, firewall] =
        [("rules", RULES), ("firewall", "default drop")].map(|(name, text)| network.site.write(name, text));
    let sensor = network.inline(&format!("--dry-run --rules {rules} --firewall {firewall}"));
    assert!(network.serves("/small?forbidden", 10));
    let (_, events) = sensor.stop();
    assert_eq!(["http", "alert"].map(|kind| of_type(&events, kind).count()), [1, 1]);
    assert_eq!(of_type(&events, "flow").next().unwrap()["flow"]["action"], "would_drop");
}

#[test]
fn two_datagrams_under_the_cipher_do_not_reveal_each_other() {
    let network = Network::new(Mode::Bridge);
    let _sensor = network.inline(&format!("--cipher-key {}", network.site.write_key("5a")));
    // Without a connection, and with "don't fragment" set, Linux gives all datagrams the identification 0.
    let [client, server] = network.datagram_sockets();
    let socket = &client;
    rustix::net::sockopt::set_ip_mtu_discover(socket, rustix::net::sockopt::Ipv4PathMtuDiscovery::DO)
        .unwrap();
    rustix::net::connect_unspec(socket).unwrap();
    let [first, second] = [[0; 64], [1; 64]].map(|plain| {
        client.send_to(&plain, (crate::support::SERVER, 7)).unwrap();
        receive(&server).unwrap()
    });
    assert!(first.iter().zip(second).filter(|(first, second)| *first ^ second == 1).count() < 8);
}

#[test]
fn a_request_that_matches_across_two_segments_never_completes() {
    for network in MODES.map(Network::new) {
        let options = format!("--rules {}", network.site.write("rules", RULES));
        let requests = |sensor: Sensor| {
            let answers = ["harm|less", "att|ack", "forb|idden"].map(|word| {
                let (start, end) = word.split_once('|').unwrap();
                is_answered(
                    &network.connect(),
                    &[&format!("GET /small?{start}"), &format!("{end} HTTP/1.1\r\nHost: a\r\n\r\n")],
                )
            });
            let (log, (stats, events)) = (network.site.read("access.log"), sensor.stop());
            let actions: Vec<String> = of_type(&events, "alert")
                .map(|event| event["alert"]["action"].as_str().unwrap().into())
                .collect();
            (answers, log, stats, actions)
        };
        let (answers, log, stats, actions) = requests(network.inline(&options));
        assert_eq!((answers, actions), ([true, false, false], ["blocked"; 2].map(String::from).into()));
        // nginx logs the starts of the other two when they are reset.
        assert!(log.contains("harmless") && !log.contains("attack") && !log.contains("forbidden"), "{log}");
        assert!(stats["dropped"]["rules"].as_u64() >= Some(2), "{stats}");

        let (answers, _, stats, actions) = requests(network.inline(&format!("{options} --dry-run")));
        assert!(
            answers == [true; 3] && actions.len() >= 2 && actions.iter().all(|action| action == "allowed")
        );
        assert!(
            stats["would_drop"]["rules"].as_u64() > Some(1)
                && stats["dropped"].as_object().unwrap().is_empty(),
            "{stats}"
        );
    }
}

#[test]
fn datagrams_keep_their_order_and_fragments_wait_for_their_verdict() {
    for network in MODES.map(Network::new) {
        let sensor = network.inline(&format!("--rules {} --ttl 9", network.site.write("rules", RULES)));
        let [client, server] = network.datagram_sockets();
        // The sender's kernel may itself reorder the datagrams that wait for ARP.
        client.send(b"first").unwrap();
        assert!(receive(&server).is_some());
        let poisoned = [&[0; 9000][..], b"poison"].concat();
        for round in 0..50u8 {
            let sent: Vec<Vec<u8>> = (0..40).map(|number| vec![round, number]).collect();
            sent.iter()
                .flat_map(|bytes| [&bytes[..], b"poison"])
                .for_each(|bytes| _ = client.send(bytes).unwrap());
            assert_eq!(Vec::from_iter((0..40).map_while(|_| receive(&server))), sent);
            [&poisoned[..], &[round; 20_000]].iter().for_each(|bytes| _ = client.send(bytes).unwrap());
            assert!(receive(&server) == Some(vec![round; 20_000]));
        }
        assert_eq!(sensor.stop().0["dropped"].to_string(), format!(r#"{{"rules":{}}}"#, 50 * (40 + 7)));
    }
}

#[test]
fn a_flood_of_lone_fragments_does_not_stall_the_bridge() {
    let network = Network::new(Mode::Bridge);
    let lone = (0..9000)
        .map(|id| flowmill_traffic::wire::fragments(&datagram(Client, 7, [0; 100]), id, 64).remove(0));
    let (capture, sensor) = (network.site.write("capture", Capture::of(lone).pcap()), network.inline(""));
    network.client.sh(&format!("tcpreplay --pps 5000 --timer nano -i wire {capture}"));
    assert!(network.serves("/small", 10));
    let dropped = &sensor.stop().0["dropped"];
    assert_eq!(
        (&dropped["limit.fragments"], &dropped["fragment_incomplete"]),
        (&(9000 - 768).into(), &768.into())
    );
}

#[test]
fn two_cipher_bridges_hide_the_traffic_between_them() {
    let ([client, near, between, far, server], folder) = (Host::several(), Folder::new());
    near.link("east", &between, "west", 2);
    far.link("west", &between, "east", 2);
    far.link("east", &server, "wire", 2);
    let (network, key) = (Network::of(Mode::Bridge, [client, near, server]), folder.write_key("5a"));
    let ends = [
        network.inline(&format!("--cipher-key {key}")),
        Sensor::start(&far, &format!("inline east west --cipher-key {key}")),
    ];
    let spy = Sensor::start(
        &between,
        &format!("inline west east --match {}", folder.write("patterns", "small secret|HTTP/1")),
    );
    assert!(network.serves("/small", 10));
    network.assert_download_is_intact();
    let [client, server] = network.datagram_sockets();
    client.send(&b"small secret".repeat(500)).unwrap();
    assert!(receive(&server) == Some(b"small secret".repeat(500)));
    let stats = spy.stop().0;
    assert!(stats["matches"] == 0 && stats["stream_bytes"].as_u64() > Some(100_000_000), "{stats}");
    for (stats, _) in ends.map(Sensor::stop) {
        assert_eq!(stats["transactions"]["http"], 2, "{stats}");
    }
}

#[test]
fn tc_can_shape_by_the_mark_of_a_protocol() {
    let network = Network::new(Mode::Queue);
    network.middle.sh("tc qdisc add dev west root handle 1: htb
        tc class add dev west parent 1: classid 1:7 htb rate 100mbit quantum 1514
        iptables -t mangle -A POSTROUTING -m mark --mark 0x17 -j CLASSIFY --set-class 1:7");
    let shaped = || {
        let shown = network.middle.sh("tc -s class show dev west");
        shown.split_whitespace().skip_while(|&word| word != "Sent").nth(1).unwrap().parse::<u64>().unwrap()
    };
    let _sensor = network.inline("--mark http=0x17 --mark ssh=2");
    assert!(is_answered(&network.connect(), &["SSH-2.0-x\r\n"]));
    assert_eq!(shaped(), 0);
    network.site.write("medium", vec![0; 1_000_000]);
    assert!(network.curl("/medium", 10).is_some() && shaped() > 1_000_000);
}

#[test]
fn real_stacks_accept_rewritten_packets() {
    let network = Network::new(Mode::Bridge);
    let _sensor = network.inline("--map-port 8080=80 --dscp http=46 --ttl 5");
    network.client.sh("iptables -A INPUT -m ttl --ttl-eq 5 -j ACCEPT; iptables -P INPUT DROP");
    assert!(network.serves(":8080/small", 10));
}

#[test]
fn overload_fails_closed_or_open() {
    for (mode, policy) in MODES.into_iter().flat_map(|mode| [(mode, "closed"), (mode, "open")]) {
        const SENT: u64 = 40_000;
        let network = Network::new(mode);
        let sensor = network.inline(&format!(
            "--firewall {} --fail-{policy} overload",
            network.site.write("rules", "drop udp")
        ));
        assert!(network.serves("/small", 10));
        let [client, _server] = network.datagram_sockets();
        let counts =
            || [network.client.count("wire", "tx_dropped"), network.server.count("wire", "rx_packets")];
        std::thread::sleep(Duration::from_millis(200));
        let before = counts();
        sensor.process.signal(Signal::STOP);
        (0..SENT).for_each(|_| _ = client.send(b"a"));
        sensor.process.signal(Signal::CONT);
        let (stats, after) = (sensor.stop().0, counts());
        let (sent, passed) = (SENT - (after[0] - before[0]), after[1] - before[1]);
        let [missed, refused] =
            [&stats["kernel_drops"], &stats["dropped"]["firewall"]].map(|count| count.as_u64().unwrap());
        println!(
            "{mode:?}, {policy}: of {sent}, {passed} passed, {refused} were refused and {missed} missed"
        );
        // ARP may have asked again.
        assert!(
            (sent..sent + 5).contains(&(missed + refused + passed)) && (passed > 100) == (policy == "open"),
            "{stats}"
        );
    }
}
