//! The firewall and its rule files.

use std::net::{IpAddr, SocketAddr};

use flowmill::modules::{Firewall, FirewallRules};
use flowmill_traffic::Sender::{Client, Server};
use flowmill_traffic::wire::{self, ACK, ethernet, fragments};
use flowmill_traffic::{Frame, Tcp, datagram, endpoint};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::inline::Middlebox;
use crate::support::engine;

const REQUEST: &str = "GET / HTTP/1.1\r\n\r\n";

fn firewall(rules: &str) -> Firewall {
    Firewall::new(&FirewallRules::parse(rules).unwrap())
}

fn verdicts(rules: &str, frames: impl IntoIterator<Item = Frame>) -> String {
    Middlebox::with(firewall(rules)).verdicts(frames)
}

#[test]
fn replies_pass_once_their_flow_is_open_and_not_before() {
    let frames = [Server, Client, Server].map(|sender| datagram(sender, 53, "a"));
    let mut middlebox = Middlebox::with(firewall("accept udp from 10.0.0.1 port 53\ndefault drop"));
    assert_eq!(middlebox.verdicts(frames), "-++");
    assert_eq!(middlebox.wait(400).verdicts([datagram(Server, 53, "a")]), "-");
    assert_eq!(middlebox.dropped(), [("firewall", 2)]);
}

#[test]
fn a_protocol_is_judged_at_the_packet_that_shows_it() {
    let [web, shell] = [REQUEST, "SSH-2.0-x\r\n"].map(|text| Tcp::open(80).client(text).server("a").take());
    for (rules, of_web, of_shell) in [
        ("drop app ssh", "+++++", "+++--"),
        ("accept port 80 app HTTP, tls\ndefault drop", "+++++", "+++--"),
        ("drop app ssh\ndefault drop", "-----", "-----"),
        ("accept port 80\ndrop app ssh", "+++++", "+++++"),
        ("accept port 81 app http\ndefault drop", "-----", "-----"),
    ] {
        assert_eq!(
            [verdicts(rules, web.clone()), verdicts(rules, shell.clone())],
            [of_web, of_shell],
            "{rules}"
        );
    }
}

#[test]
fn a_flow_that_is_never_identified_gets_only_so_far() {
    let rules = "accept app http\ndefault drop";
    assert_eq!(verdicts(rules, Tcp::open(80).client([0xEE; 5000]).take()), "+++++--");
    assert_eq!(
        verdicts(rules, Tcp::open(80).mss(1).client([0xEE; 11]).take()),
        format!("{}-", "+".repeat(13))
    );
    assert!(!verdicts(rules, Tcp::open(80).client(REQUEST).server([0xEE; 9000]).take()).contains('-'));
}

#[test]
fn a_flow_that_goes_on_in_another_protocol_is_judged_again() {
    let mut tcp = Tcp::open(3128);
    tcp.client("CONNECT a:22 HTTP/1.1\r\n\r\n").server("HTTP/1.1 200 OK\r\n\r\n").client("SSH-2.0-x\r\n");
    assert_eq!(verdicts("drop app ssh\naccept app http\ndefault drop", tcp.take()), "+++++-");
}

#[test]
fn fragments_get_their_datagrams_verdict() {
    let frames = [53, 54].map(|port| fragments(&datagram(Client, port, [0; 100]), port, 48));
    assert_eq!(Middlebox::with(firewall("drop port 54")).forward(frames.concat()), frames[0]);
}

#[test]
fn a_tunnel_must_be_accepted_as_well_as_what_is_inside() {
    let outer = ["192.0.2.1:5000", "192.0.2.2:4789"].map(endpoint);
    let tunnelled = |port| {
        ethernet(&wire::udp(
            outer[0],
            outer[1],
            &[&[8, 0, 0, 0, 0, 0, 1, 0][..], &datagram(Client, port, "a")].concat(),
        ))
    };
    let frames = [datagram(Client, 7, "a"), tunnelled(7), tunnelled(8)];
    assert_eq!(verdicts("accept port 7\ndefault drop", frames.clone()), "+--");
    assert_eq!(verdicts("accept port 7,4789\ndefault drop", frames), "++-");
}

#[test]
fn neighbour_discovery_and_errors_about_accepted_traffic_pass() {
    let address = |text: &str| text.parse::<IpAddr>().unwrap();
    let error = |to: &str, port: u16| {
        let quoted = Tcp::midstream(port).segment(Client, 0, ACK, [0; 1000]).take().remove(0);
        ethernet(&wire::ip(
            address("192.0.2.9"),
            address(to),
            1,
            &[&[3, 4, 0, 0, 0, 0, 5, 0], &quoted[14..42]].concat(),
        ))
    };
    let solicitation = |hops: u8| {
        let mut packet =
            wire::ip(address("fe80::1"), address("ff02::1:ff00:2"), 58, &[135, 0, 0, 0, 0, 0, 0, 0]);
        packet[7] = hops;
        ethernet(&packet)
    };
    let frames = [
        error("10.0.0.1", 80),
        error("10.0.0.1", 81),
        error("10.0.0.7", 80),
        solicitation(255),
        solicitation(64),
    ];
    let firewall = Firewall::new(&FirewallRules::parse("accept tcp port 80\ndefault drop").unwrap());
    let mut middlebox = Middlebox::new(engine().verify_checksums(false).module(move |_| firewall.clone()));
    assert_eq!(middlebox.verdicts(frames), "+--+-");
}

#[test]
fn new_rules_keep_the_flows_that_they_accept() {
    let mut firewall = firewall("accept port 7,8\ndefault drop");
    let (mut middlebox, [mut kept, mut cut]) = (Middlebox::with(firewall.clone()), [7, 8].map(Tcp::open));
    assert_eq!(
        middlebox.verdicts([kept.take(), cut.take(), vec![datagram(Client, 9, "a")]].concat()),
        "++++++-"
    );
    let unknown = firewall.reload(&FirewallRules::parse("\ndrop app htp").unwrap()).unwrap_err();
    assert_eq!(unknown.to_string(), "line 2: `htp` is no protocol that is identified");
    firewall.reload(&FirewallRules::parse("accept port 7,9\ndefault drop").unwrap()).unwrap();
    let frames = [kept.server("a").take(), cut.server("a").take(), vec![datagram(Client, 9, "a")]].concat();
    assert_eq!(middlebox.wait(1).verdicts(frames), "+-+");
}

#[test]
fn a_server_cannot_open_what_its_client_may_not() {
    assert_eq!(verdicts("drop port 7", Tcp::open(7).server("a").take()), "----");
    assert_eq!(verdicts("drop port 7", Tcp::midstream(7).server("a").client("b").take()), "--");
    assert_eq!(verdicts("drop port 8", Tcp::midstream(7).server("a").client("b").take()), "++");
    assert_eq!(
        verdicts("accept port 7\ndefault drop", Tcp::midstream(7).server("a").client("b").server("c").take()),
        "-++"
    );

    let mut firewall = firewall("default accept");
    let (mut middlebox, both) =
        (Middlebox::with(firewall.clone()), [Server, Client].map(|sender| datagram(sender, 7, "a")));
    assert_eq!(middlebox.verdicts([datagram(Client, 7, "a")]), "+");
    for (rules, expected) in [("drop port 7", "----"), ("drop port 8", "++++")] {
        firewall.reload(&FirewallRules::parse(rules).unwrap()).unwrap();
        assert_eq!(middlebox.wait(1).verdicts([both.clone(), both.clone()].concat()), expected);
    }
}

#[test]
fn a_faulty_line_is_named() {
    for (text, expected) in [
        ("# none", "there is no rule"),
        ("\n\nallow tcp", "line 3: `allow` is no action"),
        ("drop 10.0.0.1", "line 1: `10.0.0.1` is no transport"),
        ("drop from 10.0.0.0/33", "line 1: `10.0.0.0/33` is no address"),
        ("drop port 9-8", "line 1: `9-8` is no port"),
        ("drop port 1,,2", "line 1: `` is no port"),
        ("drop port", "line 1: `port` needs a value"),
        ("drop port 1 2", "line 1: `2` is not one of"),
        ("drop from any port 1 to any port 2", "line 1: `port` comes twice"),
        ("drop icmp port 1", "line 1: ICMP has no ports"),
        ("default drop\ndefault accept", "line 2: there is a `default` already"),
        ("drop tcp\rdrop udp", "line 1: has a lone carriage return"),
    ] {
        let error = FirewallRules::parse(text).unwrap_err().to_string();
        assert!(error.starts_with(expected), "{error}");
    }
    assert_eq!(
        verdicts("\u{FEFF}# rules\r\n\r\n\tDROP Udp Port 6 , 7 # echo\r\n", [datagram(Client, 7, "a")]),
        "-"
    );
    let unknown = firewall("drop app htp");
    assert!(engine().module(move |_| unknown.clone()).into_pipeline().is_err());
}

/// One of 256 addresses at the top of either IP version, where a prefix may end at the last of all.
fn address(is_ipv6: bool, last: u8) -> IpAddr {
    let mut octets = [0xFF; 16];
    octets[15] = last;
    if is_ipv6 { octets.into() } else { [0xFF, 0xFF, 0xFF, last].into() }
}

#[test]
fn the_index_finds_the_rule_that_reading_them_in_order_does() {
    const PORTS: u16 = u16::MAX - 31;
    for seed in 0..60 {
        let rng = &mut SmallRng::seed_from_u64(seed);
        let (mut text, mut rules) = (String::from("default drop\n"), Vec::new());
        for _ in 0..rng.random_range(1..120) {
            let (accepts, transport) =
                (rng.random_bool(0.5), ["any", "tcp", "udp", "tcp,udp"][rng.random_range(0..4)]);
            let mut count = || [0, 1, 1, 1, 2, 3][rng.random_range(0..6)];
            let counts = [count(), count(), count(), count()];
            let nets = [0, 1].map(|end| {
                Vec::from_iter(
                    (0..counts[end])
                        .map(|_| (rng.random_bool(0.3), rng.random::<u8>(), rng.random_range(0..9u32))),
                )
            });
            let ports = [2, 3].map(|end| {
                let ends =
                    (0..counts[end]).map(|_| (rng.random_range(PORTS..=u16::MAX), rng.random_range(0..20)));
                Vec::from_iter(ends.map(|(low, more)| low..=low.saturating_add(more)))
            });
            let list = |items: Vec<String>| if items.is_empty() { "any".into() } else { items.join(",") };
            let [from, to] = nets.each_ref().map(|nets| {
                let written = |&(is_ipv6, last, bits): &_| {
                    format!("{}/{}", address(is_ipv6, last), if is_ipv6 { 128 } else { 32 } - bits)
                };
                list(nets.iter().map(written).collect())
            });
            let [sport, port] = ports.each_ref().map(|ranges| {
                list(ranges.iter().map(|range| format!("{}-{}", range.start(), range.end())).collect())
            });
            text += &format!(
                "{} {transport} from {from} to {to} sport {sport} port {port}\n",
                if accepts { "accept" } else { "drop" }
            );
            rules.push((accepts, transport, nets, ports));
        }
        let mut middlebox = Middlebox::with(firewall(&text));
        for _ in 0..300 {
            let (is_ipv6, is_tcp, lasts) =
                (rng.random_bool(0.3), rng.random_bool(0.5), rng.random::<[u8; 2]>());
            let ends = lasts
                .map(|last| SocketAddr::new(address(is_ipv6, last), rng.random_range(PORTS - 2..=u16::MAX)));
            let first = rules.iter().find(|(_, transport, nets, ports)| {
                let has = |end: usize| {
                    let holds = |&(version, last, bits): &(bool, u8, u32)| {
                        version == is_ipv6 && u32::from(last ^ lasts[end]) >> bits == 0
                    };
                    (nets[end].is_empty() || nets[end].iter().any(holds))
                        && (ports[end].is_empty()
                            || ports[end].iter().any(|range| range.contains(&ends[end].port())))
                };
                *transport != if is_tcp { "udp" } else { "tcp" } && has(0) && has(1)
            });
            let packet = if is_tcp {
                wire::tcp(ends, 0, 0, wire::SYN, &[])
            } else {
                wire::udp(ends[0], ends[1], b"a")
            };
            let passes = middlebox.wait(100).verdicts([ethernet(&packet)]) == "+";
            assert_eq!(passes, first.is_some_and(|rule| rule.0), "{ends:?} in\n{text}");
        }
    }
}
