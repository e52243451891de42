//! The whole engine on the CPU and with a device.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, ensure};
use flowmill::experimental::{DeviceModule, DevicePipeline};
use flowmill::modules::{Cipher, FirewallRules};
use flowmill::rules::{Ids, Rules};
use flowmill::{Engine, L7Patterns, MatchOn, Patterns, PcapFile, Timestamp, Verdict};
use flowmill_traffic::{Capture, Frame};

use crate::figures::{Gaps, best_seconds};
use crate::inputs;

type Timed = (Timestamp, Frame);

const BATCHES: [usize; 3] = [1 << 10, 1 << 13, 1 << 16];

/// Millions of packets a second, once the time of a run over no packets is taken off.
fn rule_rate(rules: &Rules, capture: &Capture, pipelines: usize, match_on: MatchOn) -> Result<f64> {
    let seconds = |capture: &Capture| {
        let bytes: Arc<[u8]> = capture.pcap().into();
        best_seconds(|| {
            let (ids, source) = (Ids::new(rules), PcapFile::from_bytes(bytes.clone())?);
            let report = Engine::builder()
                .pipelines(pipelines)
                .match_on(match_on)
                .module(move |_| ids.clone())
                .run(source)?;
            ensure!(report.warnings.is_empty(), "{}", report.warnings[0]);
            Ok(())
        })
    };
    let start_up = seconds(&Capture::of([]))?;
    let work = seconds(capture)? - start_up;
    ensure!(work > start_up / 4.0, "start-up hides the rate");
    Ok(capture.packets.len() as f64 / work / 1e6)
}

/// The same for the four modules: on an ordinary pipeline, and on the device for each size of batch.
fn pipeline_rates(patterns: &Patterns, capture: &Capture) -> Result<Vec<Result<f64>>> {
    let (rules, l7, key) = (FirewallRules::parse(inputs::FIREWALL)?, L7Patterns::new(inputs::L7)?, [7; 32]);
    let rate = |feed: &mut dyn FnMut(&mut [Timed]) -> Result<()>| -> Result<f64> {
        let timed = capture.packets.iter().map(|packet| (Timestamp::from_secs(1), packet.frame.clone()));
        let (mut frames, start): (Vec<_>, _) = (timed.collect(), Instant::now());
        feed(&mut frames)?;
        Ok(frames.len() as f64 / start.elapsed().as_secs_f64() / 1e6)
    };
    let builder = inputs::inline_engine(&rules, &l7);
    let mut ordinary =
        builder.on_match(patterns, |_, _| {}).module(move |_| Cipher::new(&key)).into_pipeline()?;
    let mut rates = vec![rate(&mut |frames| {
        frames.iter_mut().for_each(|(time, frame)| _ = ordinary.feed(*time, frame));
        Ok(())
    })];
    let builder = DevicePipeline::builder()
        .module(DeviceModule::firewall(&rules)?)
        .module(DeviceModule::protocols(&l7));
    let builder =
        builder.module(DeviceModule::signatures(patterns, Verdict::Pass)?).module(DeviceModule::cipher(&key));
    rates.extend(BATCHES.map(|batch| {
        let mut pipeline = builder.clone().build()?;
        let rate = rate(&mut |frames| {
            frames.chunks_mut(batch).try_for_each(|batch| Ok(pipeline.feed(batch).map(drop)?))
        })?;
        let totals = pipeline.finish()?.1;
        ensure!(totals.warnings.is_empty(), "{}", totals.warnings[0]);
        Ok(rate)
    }));
    Ok(rates)
}

/// Each capture has about so many `bytes`, or fewer where packets are small.
pub fn all(bytes: usize, rules: Option<&str>, gaps: &mut Gaps) -> Result<()> {
    let (literals, cores) = (inputs::literals(15_000), std::thread::available_parallelism()?.get().min(16));
    let rules = rules.map_or_else(|| Rules::parse(&inputs::rules(&literals)), Rules::from_path)?;
    let (patterns, text, mut rows) =
        (Patterns::literals(&literals)?, inputs::text(&literals, bytes), Vec::new());
    println!("\nThe rule engine, in millions of packets a second");
    println!("payload  pipelines   CPU  CUDA  auto");
    for mss in [64, 512, 1460] {
        let capture = inputs::downloads(&text[..bytes.min(bytes / 512 * mss)], mss);
        for pipelines in [1, cores] {
            print!("{mss:7}  {pipelines:9}");
            for on in [MatchOn::Cpu, MatchOn::Cuda, MatchOn::Auto] {
                print!("{:>6}", gaps.cell(rule_rate(&rules, &capture, pipelines, on), 2));
            }
            println!();
        }
        rows.push((mss, pipeline_rates(&patterns, &capture)?));
    }
    println!("\nFirewall, protocols, signatures and cipher on one thread, in millions of packets a second");
    println!("payload      CPU  device pipeline, in batches of {BATCHES:?}");
    for (mss, rates) in rows {
        println!(
            "{mss:7}{}",
            rates.into_iter().map(|rate| format!("{:>9}", gaps.cell(rate, 2))).collect::<String>()
        );
    }
    Ok(())
}
