//! The targets below the application layer.

use std::sync::LazyLock;

use flowmill::modules::{Cipher, EveLog, Firewall, FirewallRules, Rewriter, ScanDetector};
use flowmill::rules::{Ids, Rules};
use flowmill::{Builder, Context, Data, Gap, Interest, LinkType, Module, PcapFile, Timestamp, Verdict};
use flowmill_traffic::{Sender, Tcp};

use crate::{JsonLines, parts};

pub fn capture(input: &[u8]) -> u64 {
    let run = |source: PcapFile| {
        Builder::without_parsers().limits(|limits| limits.flows = 64).pipelines(1).pin(false).run(source).ok()
    };
    let mapped = PcapFile::from_bytes(input).ok().and_then(run);
    let streamed = run(PcapFile::from_reader("input", std::io::Cursor::new(input.to_vec())));
    mapped.into_iter().chain(streamed).map(|report| report.packets).sum()
}

/// A link type, a byte of options, and frames.
pub fn decode(input: &[u8]) -> u64 {
    let &[high, low, options, ref frames @ ..] = input else { return 0 };
    static RULES: LazyLock<Rules> = LazyLock::new(|| {
        let rules = r#"alert ip any any -> any any (ipv4.hdr; content:"|07|"; ipopts:rr; fragbits:!D; sid:1;)
            alert ip any any -> any any (ipv6.hdr; content:"|07|"; ttl:<9; sid:2;)
            alert icmp any any -> any any (itype:8; icmp_id:1; icmp_seq:1; sid:3;)
            alert tcp any any -> any any (tcp.mss:<9; window:1; seq:1; sid:4;)"#;
        Rules::loader().text(rules).strict(true).load().expect("rules")
    });
    let builder = Builder::without_parsers()
        .limits(|limits| limits.flows = 8)
        .module(|_| EveLog::new().only(["flow"]))
        .output(JsonLines);
    let builder = builder
        .module(|_| Ids::new(&RULES))
        .module(|_| ScanDetector::new())
        .link_type(LinkType::new(u16::from_be_bytes([high, low])));
    let mut builder = builder
        .verify_checksums(options & 1 != 0)
        .key_by_vlan(options & 2 != 0)
        .key_by_tunnel(options & 2 != 0);
    if options & 4 != 0 {
        let firewall = Firewall::new(&FirewallRules::parse("reject icmp\nreject port 22,53").expect("rules"));
        let rewriter =
            Rewriter::new().ttl(3).map_port(80, 8).map_address("0.0.0.0/1", "128.0.0.0/1").expect("prefixes");
        builder = builder
            .inline(true)
            .module(move |_| firewall.clone())
            .module(move |_| rewriter.clone())
            .module(|_| Cipher::new(&[1; 32]));
    }
    let mut pipeline = builder.into_pipeline().expect("a pipeline");
    parts(frames)
        .for_each(|frame| _ = pipeline.forward(Timestamp::from_secs(1), &mut frame.to_vec(), |_| {}));
    let report = pipeline.finish().expect("no failure");
    assert_eq!(report.packets, parts(frames).count() as u64);
    report.flows
}

/// Streams whose every byte is one more than the byte before.
struct Counting;

impl Module for Counting {
    /// For each direction, the next offset, and the byte at offset 0.
    type FlowState = [(u64, Option<u8>); 2];

    fn interest(&self) -> Interest {
        Interest::flows().streams()
    }

    fn on_stream(&mut self, cx: &mut Context<'_, Self>, data: &Data<'_>) -> Verdict {
        let (next, first) = &mut cx.state[data.direction];
        assert_eq!(std::mem::replace(next, data.offset + data.bytes.len() as u64), data.offset);
        for (offset, byte) in (data.offset..).zip(data.bytes) {
            let own = byte.wrapping_sub(offset as u8);
            assert_eq!(own, *first.get_or_insert(own), "at {offset}");
        }
        Verdict::Pass
    }

    fn on_gap(&mut self, cx: &mut Context<'_, Self>, gap: &Gap) -> Verdict {
        assert_eq!(std::mem::replace(&mut cx.state[gap.direction].0, gap.offset + gap.len), gap.offset);
        // Inline, a stream that was picked up goes back to earlier bytes after a gap of this length.
        if gap.len == 1 {
            cx.state[gap.direction].1 = None;
        }
        Verdict::Pass
    }
}

/// A byte of options, and six for each segment: its sender and more, its flags, offset, length, and two for pauses and cuts.
pub fn reassembly(input: &[u8]) -> u64 {
    let &[options, ref segments @ ..] = input else { return 0 };
    let builder =
        Builder::without_parsers().inline(options & 1 != 0).verify_checksums(false).module(|_| Counting);
    let limited = builder.limits(|limits| {
        (limits.flows, limits.flow_reorder_bytes) = (4, if options & 2 != 0 { 600 } else { 1 << 20 })
    });
    let (mut pipeline, mut tcp, mut second) =
        (limited.into_pipeline().expect("a pipeline"), Tcp::midstream(80), 1);
    tcp.numbers(u32::MAX - 40, 7);
    for &[how, flags, offset, len, acknowledged, pause] in segments.as_chunks().0 {
        let [sender, receiver] =
            if how & 1 == 0 { [Sender::Client, Sender::Server] } else { [Sender::Server, Sender::Client] };
        let offset = (i64::from(offset) << (how >> 3)) - 1;
        let payload: Vec<u8> =
            (offset + i64::from(flags & 2 != 0)..).take(len.into()).map(|offset| offset as u8).collect();
        let mut frame = tcp
            .unseen(receiver, acknowledged.into())
            .segment(sender, offset, flags, payload)
            .take()
            .remove(0);
        frame.truncate(frame.len() - if how & 2 == 0 { 0 } else { usize::from(len / 2) });
        second += u64::from(pause.saturating_sub(240)).pow(3);
        pipeline.feed(Timestamp::from_secs(second), &mut frame);
    }
    pipeline.finish().expect("no failure").stream_bytes
}
