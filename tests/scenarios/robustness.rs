//! No input may panic, and every line of the log stays JSON.

use flowmill::PcapFile;
use flowmill_traffic::{Capture, Sender, quic, wire};
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::support::{Seen, engine, mangled, source};

/// Changes, removes or repeats some bytes.
fn mutate(bytes: &mut Vec<u8>, rng: &mut SmallRng) {
    for _ in 0..rng.random_range(0..4) {
        let Some(last) = bytes.len().checked_sub(1) else { return };
        let at = rng.random_range(0..=last);
        let stretch = at..rng.random_range(at..=last) + 1;
        match rng.random_range(0..8) {
            0 => drop(bytes.drain(stretch)),
            1 => bytes.extend_from_within(stretch),
            2..5 => bytes[at] = *b"\0\x01\xff\x7f\x80\r\n 09".choose(rng).unwrap(),
            _ => bytes[at] = rng.random(),
        }
    }
}

fn conversations() -> Vec<Vec<(Sender, Vec<u8>)>> {
    use crate::*;
    vec![
        http::conversation(),
        fix::conversation(),
        dns::conversation(),
        tls::conversation(),
        http2::conversation(),
        dialogues::mail(),
        dialogues::transfer(),
    ]
}

#[test]
fn damaged_headers_are_each_counted_once() {
    let mut rng = SmallRng::seed_from_u64(1);
    for (name, link, frame) in flowmill_traffic::encapsulations::all() {
        let cut = (1..frame.len()).map(|len| frame[..len].to_vec());
        let changed = (0..1500).map(|_| {
            let mut frame = frame.clone();
            mutate(&mut frame, &mut rng);
            frame
        });
        let capture = Capture::of(cut.chain(changed)).link(link);
        let seen =
            Seen::with(engine().verify_checksums(name.len() % 2 == 0), source(&capture)).without_tunnels();
        let counts = seen.values("flow", &["/flow/pkts_toserver", "/flow/pkts_toclient"]).join(" ");
        let in_flows: u64 = counts.split_whitespace().map(|count| count.parse::<u64>().unwrap()).sum();
        assert_eq!(in_flows + seen.report.skipped.total(), capture.packets.len() as u64, "{name}");
    }
}

#[test]
fn damaged_conversations_with_loss() {
    let mut rng = SmallRng::seed_from_u64(2);
    for conversation in conversations() {
        let capture = (0..300).fold(Capture::of([]), |capture, seed| {
            let mut turns = conversation.clone();
            turns.iter_mut().for_each(|turn| mutate(&mut turn.1, &mut rng));
            let mut frames = mangled(1000 + seed, &turns, seed.into());
            frames.retain(|_| seed % 2 == 0 || !rng.random_ratio(1, 40));
            capture.then(frames)
        });
        let report = Seen::capture(&capture).report;
        assert!(report.flows >= 300 && report.transactions.total() > 30, "{report:?}");
    }
}

#[test]
fn damaged_samples_of_every_protocol() {
    let mut rng = SmallRng::seed_from_u64(4);
    for case in crate::identification::cases() {
        let mut frames = Vec::new();
        for number in 0..400 {
            let mut case = case.clone();
            case.turns.iter_mut().for_each(|turn| mutate(&mut turn.1, &mut rng));
            frames.extend(case.frames(number));
        }
        assert!(Seen::frames(frames).report.protocols.get(case.protocol) > 0, "{}", case.protocol);
    }
}

#[test]
fn damaged_certificates_and_quic_frames() {
    let mut rng = SmallRng::seed_from_u64(5);
    let streams = Seen::with(engine(), crate::support::recording("tls")).streams.remove(0);
    let capture = (0..1000).fold(Capture::of([]), |capture, number| {
        let mut flight: Vec<u8> = streams[1].chars().map(|byte| byte as u8).collect();
        let mut frames = quic::crypto(0, &crate::tls::client_hello("a.example"));
        mutate(&mut flight, &mut rng);
        mutate(&mut frames, &mut rng);
        let initial = flowmill_traffic::datagram(
            Sender::Client,
            number,
            quic::initial(1, b"12345678", b"12345678", &frames),
        );
        capture.then(flowmill_traffic::Tcp::open(number).server(flight).take()).then([initial])
    });
    let seen = Seen::capture(&capture);
    assert!(seen.messages("tls").iter().filter(|tls| tls["subject"].is_string()).count() > 300);
    assert_eq!(seen.messages("quic").len(), 1000);
}

#[test]
fn damaged_files() {
    let mut rng = SmallRng::seed_from_u64(3);
    let file = Capture::of(mangled(80, &crate::http::conversation(), 1)).pcap();
    let mut packets = 0;
    for _ in 0..300 {
        let mut file = file.clone();
        (0..5).for_each(|_| mutate(&mut file, &mut rng));
        packets += PcapFile::from_bytes(file).map_or(0, |source| Seen::with(engine(), source).report.packets);
    }
    assert!(packets > 1000);
}

#[test]
fn damaged_frames_through_the_modules_that_read_and_change_headers() {
    use flowmill::modules::{Cipher, Firewall, FirewallRules, Rewriter};
    let mut rng = SmallRng::seed_from_u64(6);
    let firewall =
        Firewall::new(&FirewallRules::parse("reject icmp\nreject app dns\nreject from 11.0.0.0/8").unwrap());
    let rewriter = Rewriter::new().ttl(3).map_port(7, 8).map_address("0.0.0.0/1", "128.0.0.0/1").unwrap();
    let error = |version: [&str; 2], protocol, frame: &[u8]| {
        let [from, to] = version.map(|address| address.parse().unwrap());
        wire::ethernet(&wire::ip(from, to, protocol, &[&[3, 0, 0, 0, 0, 0, 0, 0], &frame[14..]].concat()))
    };
    let tcp = flowmill_traffic::Tcp::open(7).client([0; 40]).take();
    let others = [error(["10.0.0.9", "10.0.0.1"], 1, &tcp[3]), error(["::9", "::1"], 58, &tcp[3])];
    let others = wire::fragments(&tcp[3], 1, 24).into_iter().chain(tcp.clone()).chain(others).collect();
    let each = flowmill_traffic::encapsulations::all()
        .into_iter()
        .map(|(name, link, frame)| (name, link, vec![frame]));
    for (name, link, frames) in each.chain([("TCP, fragments and ICMP", 1, others)]) {
        let (firewall, rewriter) = (firewall.clone(), rewriter.clone());
        let builder = engine()
            .verify_checksums(false)
            .module(move |_| firewall.clone())
            .module(move |_| rewriter.clone())
            .module(|_| Cipher::new(&[1; 32]));
        let mut middlebox =
            crate::inline::Middlebox::new(builder.link_type(flowmill::LinkType::new(link as u16)));
        let mut passed = 0;
        for mut frame in (0..1500).flat_map(|_| frames.clone()) {
            mutate(&mut frame, &mut rng);
            passed += middlebox.forward([frame]).len() as u64;
        }
        let report = middlebox.pipeline.finish().unwrap();
        assert!(
            passed > 300 && passed + report.dropped.total() == report.packets,
            "{name}: {passed} {report:?}"
        );
    }
}

#[test]
fn a_table_that_fits_but_is_slow_to_build_is_left_out_and_endless_repeats_are_refused() {
    // The table would take 5 MB. Its 5,000 states stand for 2,500 of the NFA's on average, with 130 byte classes.
    let tail: String = (128..=255).map(|byte| format!(r"\x{byte:x}")).collect();
    assert!(flowmill::Patterns::new([format!("(?s).{{5000}}{tail}")]).unwrap().in_tables().is_none());
    assert!(flowmill::Patterns::new([format!("(?s).{{500}}{tail}")]).unwrap().in_tables().is_some());
    let error = flowmill::Patterns::new(["(?:a{1000}){1000}"]).unwrap_err();
    assert!(error.to_string().contains("more than 100000 states"), "{error}");
}
