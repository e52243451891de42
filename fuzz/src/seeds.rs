//! The targets' first inputs: generated and recorded traffic, and the examples' own files.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use flowmill::{Context, Data, Direction, Engine, Interest, Module, Packet, PcapFile, Transport, Verdict};
use flowmill_traffic::{Capture, Tcp, endpoint, quic, talks, wire, workload};

use crate::conversation::{DATAGRAM, FROM_SERVER, SEALED_OR_GAP};
use crate::{MARK, PROTOCOLS};

const MOST_BYTES: usize = 6000;
const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

type Seed = (&'static str, Vec<u8>);

/// Makes seeds of a capture's first flows.
#[derive(Default)]
struct Sower(Vec<Seed>);

#[derive(Default)]
struct Sown {
    frames: Vec<u8>,
    turns: Vec<u8>,
}

fn append(seed: &mut Vec<u8>, start: &[u8], bytes: &[u8]) {
    if seed.len() < MOST_BYTES {
        seed.extend([start, &bytes[..bytes.len().min(MOST_BYTES)], MARK].concat());
    }
}

impl Module for Sower {
    type FlowState = Sown;

    fn interest(&self) -> Interest {
        Interest::flows().packets().streams().datagrams().all_messages()
    }

    fn on_packet(&mut self, cx: &mut Context<'_, Self>, packet: &Packet<'_>) -> Verdict {
        let [high, low] = packet.link_type().number().to_be_bytes();
        if cx.state.frames.is_empty() {
            append(&mut cx.state.frames, &[high, low, 0], packet.frame());
        }
        Verdict::Pass
    }

    fn on_stream(&mut self, cx: &mut Context<'_, Self>, data: &Data<'_>) -> Verdict {
        let sender = if data.direction == Direction::ToClient { FROM_SERVER } else { 0 };
        append(
            &mut cx.state.turns,
            &[sender | if cx.flow.transport() == Transport::UDP { DATAGRAM } else { 0 }],
            data.bytes,
        );
        Verdict::Pass
    }

    fn on_datagram(&mut self, cx: &mut Context<'_, Self>, data: &Data<'_>) -> Verdict {
        self.on_stream(cx, data)
    }

    fn on_flow_end(&mut self, cx: &mut Context<'_, Self>) {
        let (Sown { frames, turns }, names) =
            (std::mem::take(cx.state), [cx.flow.protocol(), cx.flow.original_protocol()]);
        if names[0] == Some("tls") {
            self.0.push(("tls_keys", turns.clone()));
        }
        if self.0.len() < 20 {
            self.0.extend(
                PROTOCOLS
                    .iter()
                    .filter(|known| names.contains(&Some(known.0)))
                    .map(|known| (known.0, turns.clone())),
            );
            self.0.push((
                "identify",
                [&cx.flow.server().port().to_be_bytes()[..], &turns[..turns.len().min(1000)]].concat(),
            ));
            self.0.push(("decode", frames));
        }
    }
}

fn files(folder: &Path, extension: &str) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in folder.read_dir()? {
        match entry?.path() {
            path if path.is_dir() => found.extend(files(&path, extension)?),
            path if path.to_string_lossy().contains(extension) => found.push(path),
            _ => {}
        }
    }
    Ok(found)
}

fn pcapng(frame: &[u8]) -> Vec<u8> {
    let block = |kind: u32, words: &[u32], bytes: &[u8]| {
        let mut body: Vec<u8> =
            words.iter().flat_map(|word| word.to_le_bytes()).chain(bytes.iter().copied()).collect();
        body.resize(body.len().next_multiple_of(4), 0);
        let len = (body.len() as u32 + 12).to_le_bytes();
        [&kind.to_le_bytes()[..], &len, &body, &len].concat()
    };
    let (len, section) = (frame.len() as u32, block(0x0A0D_0D0A, &[0x1A2B_3C4D, 1, !0, !0], &[]));
    [
        section,
        block(1, &[1, 0, 0x0001_0009, 6, 0], &[]),
        block(6, &[0, 1, 2, len, len], frame),
        block(3, &[len], frame),
    ]
    .concat()
}

/// Seeds that no capture gives.
fn made(hello: &[u8]) -> Result<Vec<Seed>> {
    let frames = Tcp::open(80).client([b'a'; 40]).take();
    let ipv6 = wire::ethernet(&wire::udp(
        endpoint("[::1]:1"),
        endpoint("[::2]:4789"),
        &[&[8, 0, 0, 0, 0, 0, 1, 0], &frames[3][..]].concat(),
    ));
    let (pcap, mut gzip) = (
        Capture::of(frames.clone()).pcap(),
        flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast()),
    );
    gzip.write_all(&pcap)?;
    let zstd = ruzstd::encoding::compress_to_vec(&pcap[..], ruzstd::encoding::CompressionLevel::Fastest);
    let mut lz4 = lz4_flex::frame::FrameEncoder::new(Vec::new());
    let mut xz = lzma_rust2::XzWriter::new(Vec::new(), lzma_rust2::XzOptions::with_preset(0))?;
    let mut bzip2 = bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::fast());
    for encoder in [&mut lz4 as &mut dyn Write, &mut xz, &mut bzip2] {
        encoder.write_all(&pcap)?;
    }
    let mut seeds: Vec<Seed> =
        [gzip.finish()?, zstd, lz4.finish()?, xz.finish()?, bzip2.finish()?, pcapng(&frames[3]), pcap]
            .map(|file| ("capture", file))
            .into();
    seeds
        .extend([&frames[3], &ipv6].map(|frame| {
            ("decode", [vec![0, 1, 4], wire::fragments(frame, 1, 24).join(&MARK[..])].concat())
        }));
    let pieces = flowmill_traffic::encapsulations::capwap_fragments(&frames[3], 1, 32);
    seeds.push(("decode", [vec![0, 1, 4], pieces.join(&MARK[..])].concat()));
    for (_, link, frame) in flowmill_traffic::encapsulations::all() {
        seeds.push(("decode", [&(link as u16).to_be_bytes()[..], &[4], &frame].concat()));
    }
    let http2: [&[u8]; 2] = [
        b"\0PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\x06\x01\x05\0\0\0\x01\x82\x84\x86\x41\x01a",
        b"\x01\0\0\x01\x01\x04\0\0\0\x01\x88\0\0\x01\0\x01\0\0\0\x01b",
    ];
    seeds.push(("http2", http2.join(&MARK[..])));
    seeds.push(("quic", [&[DATAGRAM | SEALED_OR_GAP][..], &quic::crypto(0, hello)].concat()));
    seeds.push((
        "reassembly",
        [
            &[0][..],
            &[0, 2, 0, 0, 0, 0],
            &[1, 18, 0, 0, 0, 0],
            &[0, 16, 9, 8, 0, 0],
            &[0, 16, 1, 8, 0, 0],
            &[1, 17, 1, 5, 16, 0],
        ]
        .concat(),
    ));
    let texts = [
        ("patterns", r"(?i)host: \w+\b"),
        ("patterns", "^post /[\\x09-\\x0d -~]*(http|ftp)/1\\.[01]\nabc|ab.?d+$"),
        (
            "filter",
            r"(tcp port 80-90 or not client net 2001:db8::/32) and http.status >= 200 and http.hostname contains org",
        ),
        (
            "filter",
            r"dns.queries.rrname ~ '(?i)\.org$' || fix.checksum_ok = false && !tls.sni or host 10.0.0.1",
        ),
        (
            "tuning",
            "\0suppress gen_id 1, sig_id 1, track by_src, ip $HOME_NET\nrate_filter gen_id 1, sig_id 0, track by_rule, count 1, seconds 9, new_action drop, timeout 9\nevent_filter gen_id 1, sig_id 1, type both, track by_dst, count 1, seconds 5",
        ),
        ("tuning", "\x011:1 # note\nre:host\ngroup:own.rules\nmetadata: kind web"),
        ("tls_keys", include_str!("../../tests/captures/https.keys")),
        ("tuning", "\x022"),
        ("tuning", "\x03re:.*"),
        ("tuning", "\x041 \"(exa)mple\" \"\\\\1\"\nmodifysid * \"^alert\" | \"drop\""),
        (
            "tuning",
            "\x05vars:\n  address-groups:\n    HOME_NET: \"[10.0.0.1]\"\ndatasets:\n  strings:\n    type: string\n    state: kept.lst\nreputation-files:\n  - categories.txt\nflow:\n  rate-tracking: {bytes: 1MiB, interval: 9}\ngeoip-database: c.mmdb\n",
        ),
        ("tuning", "\x061,bad,Bad hosts"),
        ("tuning", "\x0710.0.0.0/8,1,5\n::1,1,127"),
        ("tuning", "\x08ZXhhbXBsZS5vcmc=\n"),
        ("tuning", "\t10.0.0.1,5\n::1,2"),
        ("tuning", "\n[{\"a\": {\"b\": \"example.org\"}}]"),
        ("tuning", "\x0b{\"a\": \"example.org\", \"b\": 1}\n"),
        (
            "firewall",
            "drop tcp,udp from 10.0.0.0/8,::1 to any sport 1-9 port 80,443 app http\naccept icmp # note\ndefault drop",
        ),
    ];
    Ok(seeds.into_iter().chain(texts.map(|(target, text)| (target, text.into()))).collect())
}

/// Each seed with its target. The captures and rule files in the folders `more` add to them.
pub fn seeds(more: &[PathBuf]) -> Result<Vec<Seed>> {
    let (mut seeds, mut captures) =
        (Vec::new(), [workload::chatty(4), workload::fix(1)].map(|capture| capture.pcap()).to_vec());
    captures.extend(talks::all().iter().map(|talk| Capture::of(talk.frames(0..2)).pcap()));
    for folder in
        ["crates", "examples", "fuzz", "tests"].map(|folder| Path::new(ROOT).join(folder)).iter().chain(more)
    {
        captures.extend(files(folder, ".pcap")?.iter().filter_map(|path| std::fs::read(path).ok()));
        for path in files(folder, ".rules")? {
            seeds.extend(
                std::fs::read(path)?
                    .split(|&byte| byte == b'\n')
                    .take(100)
                    .map(|line| ("rules", line.to_vec())),
            );
        }
        for path in files(folder, ".l")?.iter().filter(|path| path.extension() == Some("l".as_ref())) {
            seeds.push(("lexer", std::fs::read(path)?));
        }
    }
    for capture in captures.into_iter().map(Arc::<[u8]>::from) {
        let Ok(source) = PcapFile::from_bytes(capture.clone()) else { continue };
        let Ok(mut report) = Engine::builder().pipelines(1).module(|_| Sower::default()).run(source) else {
            continue;
        };
        seeds.extend(report.take_modules::<Sower>().remove(0).0);
        seeds.push(("capture", capture[..capture.len().min(600)].to_vec()));
    }
    // The first turn of a TLS flow, without the header of its record.
    let hello =
        seeds.iter().find(|seed| seed.0 == "tls").and_then(|seed| crate::parts(&seed.1).next()?.get(6..));
    seeds.extend(made(hello.unwrap_or_default())?);
    Ok(seeds)
}
