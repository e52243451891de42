//! Running a sensor: reloads, metrics, its file of options, and what it says when it cannot start.

use std::io::Write;
use std::process::Stdio;

use flowmill_traffic::lab::{Host, Process, wait_for};

use crate::support::{FLOWMILL, Folder, MODES, Mode, Network, Sensor, is_answered, of_type};

fn request(query: &str) -> String {
    format!("GET /small?{query} HTTP/1.1\r\nHost: a\r\n\r\n")
}

#[test]
fn sighup_takes_new_rules_and_a_new_log_and_keeps_the_flows() {
    for network in MODES.map(Network::new) {
        let rule = |word: &str| {
            network.site.write(
                "rules",
                format!(r#"drop http any any -> any any (http.uri; content:"{word}"; sid:1;)"#),
            )
        };
        let firewall = network.site.write("firewall", "accept tcp port 80 app http\ndefault drop");
        let sensor = network.inline(&format!("--rules {} --firewall {firewall}", rule("old")));
        let stream = network.connect();
        assert!(is_answered(&stream, &[&request("new")]) && !network.serves("/small?old", 1));

        std::fs::rename(sensor.folder.path("events"), sensor.folder.path("rotated")).unwrap();
        rule("new");
        sensor.reload("flowmill: reloaded");
        assert!(is_answered(&stream, &[&request("old")]) && !network.serves("/small?new", 1));

        let typo = r#"drop http any any -> any any (http.uri; contnet:"new"; sid:1;)"#;
        network.site.write("rules", format!("{typo}\nalert udp any any -> any any (sid:2;)"));
        sensor.reload("a rule that is running would be lost; going on as before");
        assert!(!network.serves("/small?new", 1));
        rule("new");

        network.site.write("firewall", "accept nonsense");
        sensor.reload("firewall:1: `nonsense` is no transport");
        assert!(is_answered(&stream, &[&request("still")]));
        network.site.write("firewall", "drop app http");
        sensor.reload("flowmill: reloaded");
        assert!(!is_answered(&stream, &[&request("cut")]));

        let (rotated, (_, events)) = (sensor.folder.events("rotated"), sensor.stop());
        let port = stream.local_addr().unwrap().port();
        let own = |events: &[serde_json::Value]| {
            Vec::from_iter(
                events
                    .iter()
                    .filter(|event| event["src_port"] == port)
                    .map(|event| event["flow_id"].as_u64()),
            )
        };
        assert_eq!((own(&rotated).len(), own(&events)), (1, vec![own(&rotated)[0]; 3]));
    }
}

#[test]
fn a_running_sensor_shows_its_counters() {
    let network = Network::new(Mode::Bridge);
    let settings = "interfaces = ['west', 'east']\nmetrics = 9464\nstats-interval = 1\nflow_updates = 1\npipelines = 7\ndry-run = true";
    let sensor = Sensor::start(
        &network.middle,
        &format!("inline --config {} --pipelines 1", network.site.write("toml", settings)),
    );
    let stream = network.connect();
    wait_for("an update on the flow", || {
        is_answered(&stream, &[&request("a")])
            && of_type(&sensor.folder.events("events"), "flow_update").count() > 0
    });
    let metrics = || network.middle.sh("curl -sf --noproxy '*' http://127.0.0.1:9464/metrics");
    wait_for("the metrics", || metrics().contains("\nflowmill_open_flows 1\n"));
    assert!(
        metrics().contains("\nflowmill_transactions_total{protocol=\"http\"} ")
            && !metrics().contains("null")
    );
    assert!(network.middle.sh("ss -Hltn").contains("127.0.0.1:9464"));
    wait_for("a stats event", || {
        of_type(&sensor.folder.events("events"), "stats").any(|event| event["stats"]["open_flows"] == 1)
    });
    let messages = sensor.folder.read("messages");
    assert!(messages.contains("as a dry run"), "{messages}");
    let threads = network.middle.sh(&format!("cat /proc/{}/task/*/comm", sensor.process.0.id()));
    assert!(threads.contains("flowmill-0") && !threads.contains("flowmill-1"), "{threads}");
    let (stats, events) = sensor.stop();
    assert_eq!(events.last().unwrap()["stats"]["packets"], stats["packets"]);
}

#[test]
fn a_terminal_gets_a_status_line() {
    let ([host], folder) = (Host::several(), Folder::new());
    let line = format!("stty cols 100 rows 9; exec {FLOWMILL} live lo --driver pcap");
    let mut command = host.command("script");
    command.env("TERM", "xterm").args(["-qefc", &line]).arg(folder.path("shown"));
    let mut terminal = Process::start(command.stdin(Stdio::piped()).stdout(Stdio::null()));
    wait_for("the status", || folder.read("shown").contains("0 pkt/s  0.0 Mbit/s  flows 0  kernel drops 0"));
    terminal.0.stdin.as_ref().unwrap().write_all(b"\x03").unwrap();
    assert!(terminal.wait().success(), "{}", folder.read("shown"));
}

#[test]
fn a_dump_outlasts_a_restart_and_goes_on_in_new_files() {
    let (network, dumps) = (Network::new(Mode::Bridge), Folder::new());
    let start =
        |options: &str| network.inline(&format!("--dump {} {options}", dumps.path("dump.pcap").display()));
    let sizes = || {
        Vec::from_iter(std::fs::read_dir(&dumps).unwrap().map(|file| file.unwrap().metadata().unwrap().len()))
    };
    network.site.write("medium", vec![0; 3_000_000]);

    let sensor = start("--dump-size 1");
    assert!(network.curl("/medium", 10).is_some());
    sensor.stop();
    assert!(sizes().len() == 4 && sizes().iter().all(|&size| size <= 1 << 20), "{:?}", sizes());

    let sensor = start("--dump-seconds 1");
    for _ in 0..2 {
        assert!(network.serves("/small", 10));
        std::thread::sleep(std::time::Duration::from_millis(1500));
    }
    sensor.stop();
    let count = sizes().len();
    assert!(count >= 6);

    let sensor = start("");
    std::fs::rename(dumps.path("dump.pcap"), dumps.path("rotated.pcap")).unwrap();
    sensor.reload("flowmill: reloaded");
    assert!(network.serves("/small", 10));
    sensor.stop();
    assert!(sizes().len() == count + 2 && dumps.path("dump.pcap").metadata().unwrap().len() > 500);
    let events = Folder::new().analyze(dumps.as_ref().to_str().unwrap());
    let lengths =
        Vec::from_iter(of_type(&events, "http").map(|event| event["http"]["length"].as_u64().unwrap()));
    assert_eq!(lengths, [3_000_000, 14, 14, 14]);
}

#[test]
fn a_full_disk_does_not_stop_the_traffic() {
    let network = Network::new(Mode::Bridge);
    let sensor = network.inline("");
    std::fs::remove_file(sensor.folder.path("events")).unwrap();
    std::os::unix::fs::symlink("/dev/full", sensor.folder.path("events")).unwrap();
    sensor.reload("flowmill: reloaded");
    wait_for("a warning", || {
        network.serves("/small", 10) && sensor.folder.read("messages").contains("events are lost")
    });
    assert!(network.serves("/small", 10));
    std::fs::remove_file(sensor.folder.path("events")).unwrap();
    assert!(sensor.stop().0["counters"]["output.unwritten"].as_u64() > Some(1));
}

#[test]
fn what_is_missing_is_told_with_its_remedy() {
    let [host, peer] = Host::several();
    for (own, queues) in [("one", 1), ("two", 2), ("busy", 1), ("jumbo", 1), ("off", 1)] {
        host.link(own, &peer, own, queues);
    }
    host.sh("ip link set jumbo mtu 9000; ip link set off down");
    let _others =
        ["live busy --driver xdp", "inline --nfqueue 5"].map(|arguments| Sensor::start(&host, arguments));
    for (capabilities, arguments, expected) in [
        ("+all", "live none --driver xdp", "none: there is no such interface; `ip link` lists them"),
        ("+all", "live none --driver pcap", "none: there is no such interface"),
        ("+all", "live none", "none: there is no such interface"),
        ("-all", "live one", "one: not permitted; run as root, or with the capabilities CAP_NET_RAW"),
        ("+all", "live off --driver xdp", "off: is down; run `ip link set off up`"),
        ("+all", "live jumbo --driver xdp", "lower it with `ip link set jumbo mtu 1500`"),
        ("+all", "live busy --driver xdp", "busy: another XDP program has it"),
        ("+all", "live one --driver pcap --bpf nonsense(", "one: the BPF filter `nonsense(`"),
        ("+all", "inline one two", "two: has 2 queues and one has 1; make them equal with `ethtool -L`"),
        ("+all", "inline one one", "a bridge needs two different interfaces"),
        ("+all", "inline --nfqueue 5", "NFQUEUE 5: is in use by another program"),
        ("+all", "inline --nfqueue 6 --mark htp=1", "`htp` is no protocol that is identified"),
        ("+all", "live two --driver xdp --symmetric --pipelines 3", "2 queues need as many pipelines"),
        (
            "-all",
            "live one --driver xdp",
            "one: not permitted; run as root, or with the capabilities CAP_NET_ADMIN, ",
        ),
        (
            "-all",
            "live one --driver pcap",
            "one: not permitted; run as root, or with the capabilities CAP_NET_RAW",
        ),
        (
            "-all",
            "inline --nfqueue 6",
            "NFQUEUE 6: not permitted; run as root, or with the capabilities CAP_NET_ADMIN",
        ),
    ] {
        let mut command = host.command("timeout");
        command
            .args(["10", "setpriv"])
            .args((capabilities == "-all").then_some(["--bounding-set", "-all"]).into_iter().flatten());
        let output = command.arg(FLOWMILL).args(arguments.split(' ')).output().unwrap();
        let text = String::from_utf8(output.stderr).unwrap();
        assert!(
            output.status.code() == Some(1) && text.lines().last().unwrap().contains(expected),
            "{arguments}: {text}"
        );
    }
}

#[test]
fn the_example_unit_brings_its_links_up_and_its_capabilities_are_enough() {
    let ([host, peer], unit) =
        (Host::several(), include_str!("../../../../examples/systemd/flowmill.service"));
    host.link("one", &peer, "one", 2);
    host.link("two", &peer, "two", 2);
    host.sh("ip link set one down; ip link set two down");
    for command in unit.lines().filter_map(|line| line.strip_prefix("ExecStartPre=")) {
        host.sh(&command.replace("eth1", "one").replace("eth2", "two"));
    }
    let names = unit.lines().find_map(|line| line.strip_prefix("AmbientCapabilities=")).unwrap();
    let set = format!("-all,{}", names.to_lowercase().replace("cap_", "+").replace(' ', ","));
    for arguments in ["inline one two", "inline --nfqueue 1", "live one --driver pcap", "live one"] {
        Sensor::launch(host.command("setpriv").args(["--bounding-set", &set, FLOWMILL]), arguments).stop();
    }
}
