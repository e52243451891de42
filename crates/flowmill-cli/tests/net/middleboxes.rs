//! The examples that answer, hold, translate and bring their own source, between curl and nginx on two pipelines.

use std::fs::File;
use std::io::ErrorKind::ConnectionReset;
use std::io::{Read, Write};
use std::net::{TcpListener, UdpSocket};
use std::process::Stdio;
use std::time::Duration;

use flowmill_traffic::lab::{Host, Process, Signal, run, wait_for};

use crate::examples::command;
use crate::support::{Folder, MODES, Mode, Network, SERVER, drain, of_type, serve};

/// Starts an example on the middlebox. What it prints goes to `printed` in the site.
fn start(network: &Network, example: &str, arguments: &[&str]) -> Process {
    let place = if network.mode == Mode::Bridge { ["west", "east"] } else { ["nfqueue", "3"] };
    let printed = File::create(network.site.path("printed")).unwrap();
    let process =
        Process::start(command(&network.middle, example).args(arguments).args(place).stdout(printed));
    wait_for(example, || {
        network
            .client
            .command("curl")
            .args(["-s", "--noproxy", "*", "-m1", SERVER])
            .output()
            .unwrap()
            .status
            .success()
    });
    process
}

/// What curl has got, with its exit status, the HTTP status and the seconds that it took.
#[derive(Debug)]
struct Fetched {
    body: String,
    exit: i32,
    status: u32,
    seconds: f64,
}

fn curl(host: &Host, arguments: &str) -> Fetched {
    // Without `-k`, curl spends 50 ms on loading the certificates of authorities.
    let options = ["-sk", "--noproxy", "*", "-m", "20", "-w", "\n%{http_code} %{time_total}"];
    let output = host.command("curl").args(options).args(arguments.split(' ')).output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    let (body, totals) = text.rsplit_once('\n').unwrap();
    let (status, seconds) = totals.split_once(' ').unwrap();
    Fetched {
        body: body.into(),
        exit: output.status.code().unwrap(),
        status: status.parse().unwrap(),
        seconds: seconds.parse().unwrap(),
    }
}

/// The median of several, since the machine may be busy for a moment.
fn typical(mut fetch: impl FnMut() -> Fetched) -> Fetched {
    let mut all = Vec::from_iter((0..7).map(|_| fetch()));
    all.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
    all.swap_remove(3)
}

fn random_bytes(len: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    File::open("/dev/urandom").unwrap().take(len).read_to_end(&mut bytes).unwrap();
    bytes
}

#[test]
fn the_egress_filter_answers_or_resets_at_once_and_reloads() {
    for network in MODES.map(Network::new) {
        let list = network.site.write("domains", "good.example");
        let filter = start(&network, "egress_filter", &[&list]);
        let get = |scheme: &str, name: &str| {
            curl(&network.client, &format!("--resolve {name}:80:{SERVER} {scheme}://{name}:80/small"))
        };
        assert_eq!(get("http", "www.good.example").body, "a small secret");
        let page = typical(|| get("http", "notgood.example"));
        let reset = typical(|| get("https", "bad.example"));
        println!(
            "{:?}: a 403 in {:.1} ms, and a reset in {:.1} ms",
            network.mode,
            1e3 * page.seconds,
            1e3 * reset.seconds
        );
        assert_eq!((page.exit, page.status, &page.body[..], reset.exit), (0, 403, "Blocked\n", 35));
        assert!(page.seconds < 0.05 && reset.seconds < 0.05, "{page:?} {reset:?}");
        assert_eq!(network.site.read("access.log").lines().count(), 1);

        let [mut client, server] = network.pair();
        client.write_all(b"\x7f\x01 some other protocol").unwrap();
        assert_eq!([&client, &server].map(drain), [(); 2].map(|()| (vec![], Some(ConnectionReset))));

        let resolver = network.client.within(|| UdpSocket::bind("0.0.0.0:0")).unwrap();
        resolver.set_read_timeout(Some(Duration::from_secs(3))).unwrap();
        resolver
            .send_to(b"ab\x01\0\0\x01\0\0\0\0\0\0\x03bad\x07example\0\0\x01\0\x01", (SERVER, 53))
            .unwrap();
        let mut answer = [0; 64];
        assert_eq!((resolver.recv(&mut answer).unwrap(), &answer[..4]), (29, &b"ab\x81\x05"[..]));

        network.site.write("domains", "notgood.example");
        filter.signal(Signal::HUP);
        wait_for("the new list", || get("http", "notgood.example").status == 200);
        wait_for("the clients' sockets to close", || !network.client.sh("ss -Htn").contains("LAST-ACK"));
    }
}

#[test]
fn two_hundred_connections_through_the_balancer_are_two_hundred_whole_flows() {
    for network in MODES.map(Network::new) {
        network.server.sh("ip address add 10.9.0.131/32 dev wire");
        if network.mode == Mode::Bridge {
            network.client.sh(&format!("ip route add 192.0.2.1 via {SERVER}"));
        } else {
            network.client.sh("ip route add 192.0.2.1 via 10.9.0.1");
            network
                .middle
                .sh("iptables -t mangle -F; iptables -t mangle -A PREROUTING -j NFQUEUE --queue-num 3
                echo 0 | tee /proc/sys/net/ipv4/conf/*/rp_filter");
        }
        let _balancer =
            start(&network, "load_balancer", &["192.0.2.1:8000", &format!("{SERVER}:80,10.9.0.131:80")]);
        let servers = Vec::from_iter((0..200).map(|_| {
            curl(&network.client, "http://192.0.2.1:8000/favicon.ico http://192.0.2.1:8000/who").body
        }));
        let count = |server: &str| servers.iter().filter(|body| body.ends_with(server)).count();
        assert!(
            count(SERVER) >= 90 && count(SERVER) + count("10.9.0.131") == 200 && count(SERVER) <= 110,
            "{}",
            count(SERVER)
        );

        let events = || {
            Vec::from_iter(
                network
                    .site
                    .events("printed")
                    .into_iter()
                    .filter(|event| event["dest_port"] == 8000 || event["src_port"] == 8000),
            )
        };
        wait_for("the flows to end", || of_type(&events(), "flow").count() >= 200);
        let events = events();
        let whole = of_type(&events, "http")
            .filter(|event| event["http"]["url"].is_string() && event["http"]["status"].is_number());
        assert_eq!(
            [of_type(&events, "flow").count(), whole.count(), of_type(&events, "alert").count()],
            [200, 400, 200]
        );
        assert!(
            of_type(&network.site.events("printed"), "flow")
                .all(|flow| flow["src_ip"] == "10.9.0.2" && flow["dest_ip"] != "10.9.0.131")
        );
    }
}

#[test]
fn a_refused_upload_never_arrives_whole_and_other_flows_do_not_wait() {
    for network in MODES.map(Network::new) {
        let _scanner = start(&network, "upload_scanner", &["SECRETWORD"]);
        let files = Folder::new();
        let content = random_bytes(3_000_000);
        let clean = files.write("clean", &content);
        let secret = files.write("secret", [&content[..], b"SECRETWORD"].concat());
        for framing in ["Expect:", "Transfer-Encoding:chunked"] {
            for (file, status) in [(&secret, 403..404), (&clean, 200..300)] {
                let fetched = curl(&network.client, &format!("-H {framing} -T {file} http://{SERVER}/"));
                assert!(status.contains(&fetched.status), "{:?}, {framing}: {fetched:?}", network.mode);
            }
            assert!(
                std::fs::read(network.site.path("clean")).unwrap() == content
                    && !network.site.path("secret").exists()
            );
        }

        // The pauses are longer than TCP's timeout, so the client stalls on each withheld segment.
        let listener = network.server.within(|| TcpListener::bind((SERVER, 5001))).unwrap();
        let mut slow = network.client.command("curl");
        slow.args([
            "-s",
            "--noproxy",
            "*",
            "-m20",
            "-w%{http_code}",
            "-HExpect:",
            "-T-",
            &format!("http://{SERVER}:5001/"),
        ]);
        let mut slow = slow.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        for part in ["one ", "two ", "SECRETWORD"] {
            slow.stdin.as_ref().unwrap().write_all(part.as_bytes()).unwrap();
            std::thread::sleep(Duration::from_millis(900));
        }
        drop(slow.stdin.take());
        let other = typical(|| curl(&network.client, &format!("http://{SERVER}/small")));
        println!("{:?}: another flow takes {:.1} ms during a hold", network.mode, 1e3 * other.seconds);
        assert!(other.status == 200 && other.seconds < 0.05, "{other:?}");
        assert_eq!(slow.wait_with_output().unwrap().stdout, b"403");
        let (arrived, end) = drain(&listener.accept().unwrap().0);
        let arrived = String::from_utf8(arrived).unwrap();
        assert!(
            arrived.contains("two") && !arrived.contains("SECRET") && end == Some(ConnectionReset),
            "{arrived}"
        );

        for host in [&network.client, &network.server] {
            host.sh("iptables -A INPUT -i wire -m statistic --mode random --probability 0.02 -j DROP");
        }
        let lossy = files.write("lossy", &content[..500_000]);
        assert_eq!(
            curl(&network.client, &format!("-H Transfer-Encoding:chunked -T {lossy} http://{SERVER}/"))
                .status,
            201
        );
        assert!(std::fs::read(network.site.path("lossy")).unwrap() == content[..500_000]);
    }
}

#[test]
fn a_source_of_ones_own_carries_a_download_intact() {
    let ([client, middle, server], site) = (Host::several(), Folder::new());
    let printed = File::create(site.path("printed")).unwrap();
    let _example = Process::start(command(&middle, "own_source").args(["west", "east"]).stdout(printed));
    wait_for("the devices", || middle.sh("ip link").contains("east"));
    for (device, host, address) in [("west", &client, "10.9.0.2"), ("east", &server, SERVER)] {
        run(middle.command("ip").args(["link", "set", device, "netns", host.name()]));
        host.sh(&format!("ip address add {address}/24 dev {device}; ip link set {device} up"));
    }
    let _nginx = serve(&server, &site);
    let content = random_bytes(100_000_000);
    site.write("large", &content);
    let fetched = client
        .command("curl")
        .args(["-sf", "--noproxy", "*", "-m200", &format!("http://{SERVER}/large")])
        .output()
        .unwrap();
    assert!(fetched.stdout == content, "{} bytes", fetched.stdout.len());
    wait_for("the exchange", || site.read("printed").contains("/large 200"));
}
