//! The device pipeline gives what the CPU does.

use std::net::SocketAddr;

use anyhow::{Result, ensure};
use flowmill::experimental::{DeviceBuilder, DeviceModule, DevicePipeline, Totals, Verdicts};
use flowmill::modules::{Cipher, FirewallRules};
use flowmill::{
    Context, Interest, L7Patterns, Match, Module, Outcome, Patterns, PcapFile, Timestamp, Verdict,
};
use flowmill_traffic::wire::ACK;
use flowmill_traffic::{Frame, Sender, Tcp, workload};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::quota::quota;
use crate::rough_traffic::traffic;
use crate::{Tally, inputs};

const KEY: [u8; 32] = *b"a key that is for checking only.";

/// The verdicts of all batches as one, the frames as they leave, and the totals.
fn run(
    mut pipeline: DevicePipeline,
    mut frames: Vec<(Timestamp, Frame)>,
    batch: usize,
) -> Result<(Verdicts, Vec<Frame>, Totals)> {
    let mut all = Verdicts::default();
    for batch in frames.chunks_mut(batch) {
        let verdicts = pipeline.feed(batch)?;
        all.outcomes.extend(verdicts.outcomes);
        all.findings.extend(verdicts.findings);
        all.released.extend(verdicts.released);
        all.replies.extend(verdicts.replies);
    }
    let (findings, totals) = pipeline.finish()?;
    all.findings.extend(findings);
    Ok((all, frames.into_iter().map(|frame| frame.1).collect(), totals))
}

fn same<T: PartialEq + std::fmt::Debug>(what: &str, seed: u64, own: &[T], expected: &[T]) -> Result<()> {
    let at = own.iter().zip(expected).take_while(|(own, expected)| own == expected).count();
    ensure!(
        own == expected,
        "seed {seed}, {what} {at}: {:?}, where the CPU has {:?}",
        own.get(at),
        expected.get(at)
    );
    Ok(())
}

impl Tally {
    pub fn add(&mut self, totals: Totals) {
        self.work += totals.on_device;
        self.failures.extend(totals.warnings);
    }
}

fn random_chain(rng: &mut SmallRng) -> Result<DeviceBuilder> {
    let verdict =
        [Verdict::Pass, Verdict::DropPacket, Verdict::DropFlow, Verdict::Bypass][rng.random_range(0..4)];
    let modules = [
        DeviceModule::firewall(&FirewallRules::parse(inputs::FIREWALL)?)?,
        quota(rng.random_range(100..8000)),
        DeviceModule::protocols(&L7Patterns::new(inputs::L7)?),
        DeviceModule::signatures(&Patterns::new(["abc[d-g]a", "^cc"])?, verdict)?,
        DeviceModule::signatures(
            &Patterns::new(
                [["aab", "ab", "b a"], ["[a-g]", "[ab]", "."]][usize::from(rng.random_ratio(1, 8))],
            )?,
            Verdict::Pass,
        )?,
        DeviceModule::cipher(&KEY),
    ];
    let builder = DevicePipeline::builder().flows([16, 256, 256][rng.random_range(0..3)]).shared_keys(16);
    let builder =
        builder.waiting_segments([0, 2, 64, 64][rng.random_range(0..4)]).device(rng.random_range(0..2));
    Ok(modules.into_iter().filter(|_| rng.random_ratio(3, 4)).fold(builder, DeviceBuilder::module))
}

/// Any chain, table and batch size, on traffic that sends many flows to the CPU in mid-life.
pub fn against_twins(tally: &mut Tally) -> Result<()> {
    let mut handovers = 0;
    for seed in 0..if tally.is_hurried { 8 } else { 100 } {
        let rng = &mut SmallRng::seed_from_u64(seed);
        let (builder, frames) = (random_chain(rng)?, traffic(seed, 60, seed % 2 == 1));
        let (expected, expected_frames, _) = run(builder.clone().build_on_cpu()?, frames.clone(), 100)?;
        let (own, frames, totals) = run(builder.build()?, frames, [3, 11, 40, 1000][rng.random_range(0..4)])?;
        same("outcome", seed, &own.outcomes, &expected.outcomes)?;
        same("finding", seed, &own.findings, &expected.findings)?;
        same("frame", seed, &frames, &expected_frames)?;
        same("fragment", seed, &own.released, &expected.released)?;
        same("reset", seed, &own.replies, &expected.replies)?;
        handovers += totals.handovers;
        tally.add(totals);
    }
    ensure!(handovers > 0 || !tally.failures.is_empty(), "no flow went from the device to the CPU");
    Ok(())
}

/// A flow whose findings do not fit goes to the CPU, even if its module then drops the packet.
pub fn with_too_many_findings(tally: &mut Tally) -> Result<()> {
    let builder = DevicePipeline::builder()
        .flows(256)
        .module(DeviceModule::signatures(&Patterns::literals(["a"])?, Verdict::DropPacket)?);
    let datagram =
        |port: u16| (Timestamp::from_secs(1), flowmill_traffic::datagram(Sender::Client, port, [b'a'; 500]));
    let frames: Vec<(Timestamp, Frame)> = (1000..1020).map(datagram).collect();
    let (expected, ..) = run(builder.clone().build_on_cpu()?, frames.clone(), 20)?;
    let (own, _, totals) = run(builder.build()?, frames, 20)?;
    same("outcome", 0, &own.outcomes, &expected.outcomes)?;
    same("finding", 0, &own.findings, &expected.findings)?;
    ensure!(own.findings.len() == 20 * 500 && totals.on_device < 20, "the findings had room");
    tally.work += totals.packets;
    tally.failures.extend(totals.warnings);
    Ok(())
}

/// The module, the flow's client, the code and the end of each match and label.
struct Findings(Patterns, Vec<(usize, SocketAddr, u32, u64)>);

impl Module for Findings {
    type FlowState = ();

    fn interest(&self) -> Interest {
        Interest::flows().matches(&self.0)
    }

    fn on_match(&mut self, cx: &mut Context<'_, Self>, found: &Match) -> Verdict {
        self.1.push((2, cx.flow.client(), found.pattern as u32, found.end));
        Verdict::Pass
    }

    fn on_flow_end(&mut self, cx: &mut Context<'_, Self>) {
        let label = inputs::L7.iter().position(|pattern| Some(pattern.0) == cx.flow.pattern());
        self.1.extend(label.map(|label| (1, cx.flow.client(), label as u32, 0)));
    }
}

/// The four modules beside the firewall, patterns, matcher and cipher of an ordinary inline pipeline.
pub fn against_engine(tally: &mut Tally) -> Result<()> {
    let (rules, l7) = (FirewallRules::parse(inputs::FIREWALL)?, L7Patterns::new(inputs::L7)?);
    let patterns = Patterns::new(["abc", r"items/\d+ ", "(?i)CONTENT-type", "^a.*ggg"])?;
    let timed = |frames: Vec<flowmill_traffic::Packet>| {
        frames.into_iter().map(|packet| (Timestamp::from_secs(packet.time.as_secs()), packet.frame))
    };
    for seed in 0..if tally.is_hurried { 3 } else { 8 } {
        let frames: Vec<(Timestamp, Frame)> = match seed {
            0 => timed(workload::web(60).packets).collect(),
            1 => timed(workload::noise(300).packets).collect(),
            _ => traffic(seed, 300, seed % 2 == 1),
        };
        let own = patterns.clone();
        let mut pipeline = inputs::inline_engine(&rules, &l7)
            .module(move |_| Findings(own.clone(), Vec::new()))
            .module(|_| Cipher::new(&KEY))
            .into_pipeline()?;
        let feed = |(time, mut frame): (Timestamp, Frame)| (pipeline.feed(time, &mut frame), frame);
        let (outcomes, expected_frames): (Vec<Outcome>, Vec<Frame>) =
            frames.iter().cloned().map(feed).unzip();
        let mut expected = pipeline.finish()?.take_modules::<Findings>().remove(0).1;

        let builder = DevicePipeline::builder()
            .flows(4096)
            .module(DeviceModule::firewall(&rules)?)
            .module(DeviceModule::protocols(&l7));
        let builder = builder
            .module(DeviceModule::signatures(&patterns, Verdict::Pass)?)
            .module(DeviceModule::cipher(&KEY));
        let (own, frames, totals) = run(builder.build()?, frames, 256)?;
        let mut findings: Vec<_> =
            own.findings.iter().map(|found| (found.module, found.client, found.code, found.end)).collect();
        findings.sort();
        expected.sort();
        same("outcome", seed, &own.outcomes, &outcomes)?;
        same("finding", seed, &findings, &expected)?;
        same("frame", seed, &frames, &expected_frames)?;
        ensure!(
            seed > 0 || totals.on_device == totals.packets || !totals.warnings.is_empty(),
            "orderly traffic left the device"
        );
        tally.add(totals);
    }
    Ok(())
}

/// A capture that is dense is not copied on the host, and a user's module fills the shared table.
pub fn in_place(tally: &mut Tally) -> Result<()> {
    let (capture, signatures) = (
        workload::web(400).pcap(),
        DeviceModule::signatures(&Patterns::literals(["Host: site7"])?, Verdict::Pass)?,
    );
    let builder = DevicePipeline::builder().flows(4096).module(quota(50_000)).module(signatures);
    let run = |pipeline: DevicePipeline| -> Result<_> {
        let mut findings = Vec::new();
        let totals = pipeline
            .run(PcapFile::from_bytes(&capture[..])?, |batch| findings.extend_from_slice(&batch.findings))?;
        Ok((findings, totals))
    };
    let ((expected, expected_totals), (findings, totals)) =
        (run(builder.clone().build_on_cpu()?)?, run(builder.build()?)?);
    same("finding", 0, &findings, &expected)?;
    ensure!(
        totals.shared.len() == 400 && totals.shared == expected_totals.shared,
        "the shared table differs"
    );
    ensure!(2 * totals.in_place > totals.packets || !totals.warnings.is_empty(), "the capture was copied");
    tally.add(totals);
    Ok(())
}

/// A retransmission keeps its flow on the device if it is equal to its first copy, and otherwise leaves as that.
pub fn with_retransmissions(tally: &mut Tally) -> Result<()> {
    let signatures = DeviceModule::signatures(&Patterns::literals(["attack"])?, Verdict::DropFlow)?;
    let builder = DevicePipeline::builder().flows(16).module(signatures);
    let frames = |again: &str| -> Vec<Frame> {
        Tcp::open(80).client("an ").client("apples").segment(Sender::Client, 2, ACK, again).take()
    };
    for (again, batch) in [(" apples", 1), (" apples", 9), (" attack", 1), (" attack", 9)] {
        let timed = frames(again).into_iter().map(|frame| (Timestamp::from_secs(1), frame)).collect();
        let (_, sent, totals) = run(builder.clone().build()?, timed, batch)?;
        same("frame", 0, &sent, &frames(" apples"))?;
        let has_stayed = totals.on_device == totals.packets;
        ensure!(has_stayed == (again == " apples") || !totals.warnings.is_empty(), "`{again}` was misjudged");
        tally.add(totals);
    }
    Ok(())
}
