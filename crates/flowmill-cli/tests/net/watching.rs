//! `flowmill live`.

use std::time::{Duration, Instant};

use flowmill_traffic::lab::{Host, Signal, wait_for};
use flowmill_traffic::wire::fragments;
use flowmill_traffic::{Capture, Sender::Client, datagram, workload};
use serde_json::Value;

use crate::support::{FLOWMILL, Folder, Mode, Network, SERVER, Sensor, of_type};

const DRIVERS: [&str; 3] = ["af-packet", "xdp", "pcap"];

/// A sender, and a host whose interface `tap` gets its frames on two queues.
fn tap() -> [Host; 2] {
    let [sender, sensor] = Host::several();
    sender.link("wire", &sensor, "tap", 2);
    [sender, sensor]
}

/// The events without what depends on the time or on the source, in order.
fn timeless(events: &[Value]) -> Vec<String> {
    let strip = |event: &Value| {
        let mut event = event.clone();
        for (object, keys) in [
            ("", &["timestamp", "flow_id", "pcap_cnt", "in_iface"][..]),
            ("/flow", &["start", "end", "age", "reason"]),
        ] {
            if let Some(Value::Object(object)) = event.pointer_mut(object) {
                keys.iter().for_each(|&key| _ = object.shift_remove(key));
            }
        }
        event.to_string()
    };
    let mut lines: Vec<String> =
        events.iter().filter(|event| event["event_type"] != "stats").map(strip).collect();
    lines.sort();
    lines
}

#[test]
fn a_replayed_capture_gives_the_events_of_its_file() {
    let folder = Folder::new();
    let question = [&[0, 7, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0][..], b"\x04mill\x07example\0\0\x01\0\x01"].concat();
    let pieces = fragments(&datagram(Client, 53, question), 1, 16);
    let fix = workload::fix(10).packets.into_iter().map(|packet| packet.frame);
    let made = folder.write("made", workload::web(400).then(fix).then(pieces).pcap());
    let sample = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/captures/sample.pcap");
    for capture in [&made, sample] {
        let expected = timeless(&folder.analyze(capture));
        for driver in DRIVERS {
            let [sender, host] = tap();
            let sensor = Sensor::start(&host, &format!("live tap --driver {driver} --pipelines 2"));
            sender.sh(&format!("tcpreplay --pps 5000 --timer nano -i wire {capture}"));
            let queues = host.sh("ethtool -S tap | grep xdp_redirect");
            let (stats, events) = sensor.stop();
            assert!(driver != "xdp" || capture == sample || !queues.contains(": 0\n"), "{queues}");
            assert_eq!(
                (&stats["packets"], &stats["kernel_drops"]),
                (&sender.count("wire", "tx_packets").into(), &0.into())
            );
            let seen = timeless(&events);
            assert!(
                seen == expected,
                "{driver}: {:?}",
                seen.iter().zip(&expected).find(|(seen, expected)| seen != expected)
            );
            println!("{driver}: {} equal events from {} packets", seen.len(), stats["packets"]);
        }
    }
}

/// Each socket picks its queue at random, as a card without a symmetric hash does.
#[test]
fn directions_on_different_queues_meet_in_one_pipeline_and_in_order() {
    const REQUESTS: usize = 200;
    let (network, [host]) = (Network::new(Mode::Bridge), Host::several());
    network.middle.link("mirror", &host, "tap", 2);
    network.middle.sh("ip link add switch type bridge; ip link set switch up
        for port in west east; do
            ip link set $port master switch; tc qdisc add dev $port ingress
            tc filter add dev $port ingress u32 match u32 0 0 action mirred egress mirror dev mirror
        done");
    let fetch = |options: &str| {
        let sensor = Sensor::start(&host, &format!("live tap --driver xdp {options}"));
        network.client.sh(&format!(
            "curl -sf --noproxy '*' -H 'Connection: close' 'http://{SERVER}/small?[1-{REQUESTS}]'"
        ));
        let (_, events) = sensor.stop();
        let whole = of_type(&events, "http")
            .filter(|event| event["http"]["status"] == 200 && event["http"]["url"].is_string());
        (whole.count(), of_type(&events, "flow").filter(|event| event["proto"] == "TCP").count())
    };
    for options in ["", "--pipelines 1", "--pipelines 3"] {
        assert_eq!(fetch(options), (REQUESTS, REQUESTS), "{options}");
    }
    assert!(fetch("--symmetric").1 > REQUESTS * 5 / 4, "the queues were symmetric, so this shows nothing");
}

#[test]
fn by_default_the_host_keeps_its_packets_and_both_directions_are_seen() {
    const REQUESTS: usize = 100;
    let network = Network::new(Mode::Queue);
    network.middle.sh("iptables -t mangle -F");
    for (interface, client) in [
        ("wire", &network.client),
        ("lo", &network.server),
        ("any", &network.client),
        ("any", &network.server),
    ] {
        let sensor = Sensor::start(&network.server, &format!("live {interface} --pipelines 3"));
        client.sh(&format!(
            "curl -sf --noproxy '*' -H 'Connection: close' 'http://{SERVER}/small?[1-{REQUESTS}]'"
        ));
        let (stats, events) = sensor.stop();
        let whole = of_type(&events, "http")
            .filter(|event| event["http"]["status"] == 200 && event["http"]["url"].is_string());
        assert_eq!(whole.count(), REQUESTS, "{interface}");
        assert!(stats["counters"]["tcp.retransmitted"].as_u64() < Some(10), "{interface}: {stats}");
    }
}

#[test]
fn vlan_tags_that_the_kernel_has_taken_out_are_put_back() {
    let ([sender, host], folder) = (tap(), Folder::new());
    let frame = datagram(Client, 7, "a");
    let tagged = [[0x81, 0, 0, 5], [0x81, 0, 0, 6], [0x88, 0xA8, 0, 7]]
        .map(|tag| [&frame[..12], &tag, &frame[12..]].concat());
    let capture = folder.write("capture", Capture::of(tagged.clone()).pcap());
    for interface in ["any", "tap"] {
        let dump = folder.path(interface);
        let sensor =
            Sensor::start(&host, &format!("live {interface} --key-by vlan --dump {}", dump.display()));
        sender.sh(&format!("tcpreplay -i wire {capture}"));
        assert_eq!(sensor.stop().0["flows"], 3, "{interface}");
    }
    let dump = std::fs::read(folder.path("tap")).unwrap();
    assert!(tagged.iter().all(|frame| dump.windows(frame.len()).any(|bytes| bytes == frame)));
}

#[test]
fn af_xdp_takes_an_interface_that_the_host_uses_only_when_told_to() {
    for setup in [
        "ip address add 10.9.0.1/24 dev tap",
        "echo 0 > /proc/sys/net/ipv6/conf/tap/disable_ipv6; ip address add 2001:db8::1/64 dev tap",
        "ip link add above type bridge; ip link set tap master above; ip address add 10.9.0.1/24 dev above",
        "ip link add above link tap type macvlan; ip address add 10.9.0.1/24 dev above",
    ] {
        let [_sender, host] = tap();
        host.sh(setup);
        let refused =
            host.command("timeout").args(["5", FLOWMILL, "live", "tap", "--driver", "xdp"]).output().unwrap();
        let text = String::from_utf8_lossy(&refused.stderr);
        assert!(
            refused.status.code() == Some(1)
                && text.contains("has an IP address")
                && text.contains("--take-interface"),
            "{setup}: {text}"
        );
        Sensor::start(&host, "live tap --driver xdp --take-interface").stop();
    }
    // IPv6 gives every interface a link-local address.
    let [_sender, host] = tap();
    host.sh("echo 0 > /proc/sys/net/ipv6/conf/tap/disable_ipv6");
    Sensor::start(&host, "live tap --driver xdp").stop();
}

#[test]
fn af_xdp_does_not_go_on_without_queues_that_were_added() {
    let [_sender, host] = tap();
    host.sh("ethtool -L tap rx 1");
    let mut sensor = Sensor::start(&host, "live tap --driver xdp");
    host.sh("ethtool -L tap rx 2");
    assert_eq!(sensor.process.wait().code(), Some(1));
    assert!(sensor.folder.read("messages").contains("more queues"));
}

#[test]
fn a_bpf_filter_chooses_what_libpcap_captures() {
    let ([sender, host], folder) = (tap(), Folder::new());
    let capture =
        folder.write("capture", Capture::of([7, 8, 8].map(|port| datagram(Client, port, "a"))).pcap());
    let sensor = Sensor::start(&host, "live tap --driver pcap --bpf udp[2:2]=8");
    sender.sh(&format!("tcpreplay -i wire {capture}"));
    assert_eq!(sensor.stop().0["packets"], 2);
}

#[test]
fn under_overload_every_packet_is_counted_and_memory_stays_flat() {
    let folder = Folder::new();
    let capture = folder.write("capture", workload::web(300).pcap());
    for driver in DRIVERS {
        let [sender, host] = tap();
        let sensor = Sensor::start(&host, &format!("live tap --driver {driver} --pipelines 2"));
        let flood = || sender.sh(&format!("tcpreplay --topspeed --preload-pcap --loop 25 -i wire {capture}"));
        let mut resident = Vec::new();
        for _ in 0..6 {
            // On a fast machine, only this is sure to overload it.
            sensor.process.signal(Signal::STOP);
            flood();
            sensor.process.signal(Signal::CONT);
            flood();
            resident.push(sensor.proc_file("statm").split(' ').nth(1).unwrap().parse::<u64>().unwrap() / 256);
        }
        std::thread::sleep(Duration::from_secs(2));
        let (stats, sent) = (sensor.stop().0, sender.count("wire", "tx_packets"));
        let [received, dropped] = ["packets", "kernel_drops"].map(|key| stats[key].as_u64().unwrap());
        println!("{driver}: {received} received and {dropped} dropped of {sent}; resident MiB {resident:?}");
        assert!(dropped > 0 && received > 0 && received + dropped == sent);
        assert!(resident[5] <= resident[1] + 16);
    }
}

#[test]
fn an_idle_sensor_sleeps() {
    let ([_sender, host], networks) = (tap(), [Network::new(Mode::Bridge), Network::new(Mode::Queue)]);
    let sensors = [
        Sensor::start(&host, "live tap --driver xdp"),
        Sensor::start(&host, "live tap"),
        Sensor::start(&host, "live tap --driver pcap --pipelines 2"),
        networks[0].inline("--metrics 0"),
        networks[1].inline(""),
    ];
    // Fields 14 and 15 are in hundredths of a second.
    let used = |sensor: &Sensor| {
        sensor
            .proc_file("stat")
            .split(' ')
            .skip(13)
            .take(2)
            .map(|ticks| ticks.parse::<u32>().unwrap())
            .sum::<u32>()
    };
    std::thread::sleep(Duration::from_secs(1));
    let (before, started) = (sensors.each_ref().map(used), Instant::now());
    std::thread::sleep(Duration::from_secs(5));
    for (sensor, before) in sensors.iter().zip(before) {
        let percent = f64::from(used(sensor) - before) / started.elapsed().as_secs_f64();
        println!("{percent:.1}% of a core: {}", sensor.folder.read("messages").trim());
        assert!(percent < 5.0);
    }
}

#[test]
fn flows_end_on_a_silent_link_and_a_removed_interface_is_told() {
    for driver in DRIVERS {
        let ([sender, host], folder) = (tap(), Folder::new());
        let mut sensor = Sensor::start(&host, &format!("live tap --driver {driver} --timeout linger=1"));
        let closed = Capture::of(flowmill_traffic::Tcp::open(7).close().take());
        sender.sh(&format!("tcpreplay -i wire {}", folder.write("capture", closed.pcap())));
        wait_for("the flow's end", || {
            of_type(&sensor.folder.events("events"), "flow").any(|event| event["flow"]["reason"] == "timeout")
        });
        host.sh("ip link delete tap");
        assert_eq!(sensor.process.wait().code(), Some(1));
        assert!(sensor.folder.read("messages").lines().last().unwrap().starts_with("flowmill: tap: "));
    }
}
