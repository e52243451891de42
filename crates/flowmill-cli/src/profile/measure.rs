//! Timing the stages. Each run has one more than the last, so nothing is added to a packet's way.

use std::collections::{BTreeMap, BTreeSet};
use std::hint::black_box;
use std::time::Instant;

use anyhow::Result;
use cpu_time::{ProcessTime, ThreadTime};
use flowmill::modules::EveLog;
use flowmill::{Builder, Interest, Module, PcapFile, probe};

use super::model::{Costs, SHARES};
use crate::args::Profile;
use crate::sensor::{self, Census, Sensor};

const ROUNDS: usize = 5;

/// A module that only makes the engine work.
#[derive(Clone)]
struct Wants(Interest);

impl Module for Wants {
    type FlowState = ();

    fn interest(&self) -> Interest {
        self.0.clone()
    }
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Depth {
    Flow,
    Identify,
    Parse,
    Match,
    Output,
}

#[derive(Clone, Copy)]
enum Run {
    /// For a stage that has nothing to do.
    Skipped,
    Read,
    /// Reading and decoding, for so many pipelines.
    Ingress(usize),
    Engine(Depth, usize),
    /// Two engines of one pipeline each, at the same time.
    SideBySide,
}

/// Seconds: on the clock, of all threads, and of the calling one.
type Times = [f64; 3];

/// Packets a second, from the times for one.
fn rate_of([clock, ..]: Times) -> f64 {
    1.0 / clock.max(1e-12)
}

/// The core's cycles a second, from a chain of operations that each take one.
pub fn clock_rate() -> f64 {
    const STEPS: u32 = 10_000_000;
    let once = |_| {
        let (first, second, start): (u64, u64, _) = (black_box(3), black_box(5), ThreadTime::now());
        black_box((0..STEPS).fold(1, |value: u64, _| (value ^ first).rotate_left(7).wrapping_add(second)));
        3.0 * f64::from(STEPS) / start.elapsed().as_secs_f64()
    };
    (0..5).map(once).fold(0.0, f64::max)
}

pub struct Bench<'a> {
    pub options: &'a Profile,
    pub sensor: Sensor<'a>,
    pub packets: u64,
}

impl Bench<'_> {
    pub fn source(&self, packets: u64) -> Result<PcapFile> {
        Ok(PcapFile::open_all(&self.options.captures)?.take(packets))
    }

    fn time(&self, run: Run, packets: u64) -> Result<Times> {
        let builder = match run {
            Run::Skipped => return Ok([0.0; 3]),
            Run::Read | Run::Ingress(_) => self.sensor.builder()?,
            Run::SideBySide => self.builder(Depth::Parse)?.pipelines(1).pin(false),
            Run::Engine(depth, pipelines) => self.builder(depth)?.pipelines(pipelines),
        };
        let source = self.source(packets)?;
        let (clock, process, thread) = (Instant::now(), ProcessTime::now(), ThreadTime::now());
        match run {
            Run::Read => probe::read(source)?,
            Run::Ingress(pipelines) => drop(probe::ingress(&builder, source, pipelines)?),
            Run::SideBySide => {
                let other = self.builder(Depth::Parse)?.pipelines(1).pin(false);
                let other_source = self.source(packets)?;
                std::thread::scope(|scope| {
                    scope.spawn(|| other.run(other_source));
                    builder.run(source)
                })?;
            }
            _ => sensor::run(builder, source, &self.options.common)?.1.map_or(Ok(()), Err)?,
        }
        Ok([clock.elapsed(), process.elapsed(), thread.elapsed()].map(|time| time.as_secs_f64()))
    }

    /// The least that each run takes for a packet, without what it takes for none. They take turns, so that
    /// a busy moment of the machine does not spoil all rounds of one.
    fn best(&self, runs: &[Run]) -> Result<Vec<Times>> {
        let mut best: Vec<[Times; 2]> = vec![[[f64::INFINITY; 3]; 2]; runs.len()];
        for _ in 0..ROUNDS {
            for (&run, best) in runs.iter().zip(&mut best) {
                for (best, packets) in best.iter_mut().zip([0, self.packets]) {
                    best.iter_mut()
                        .zip(self.time(run, packets)?)
                        .for_each(|(best, time)| *best = best.min(time));
                }
            }
        }
        let for_a_packet = |[none, all]: [Times; 2]| -> Times {
            std::array::from_fn(|kind| (all[kind] - none[kind]).max(0.0) / self.packets as f64)
        };
        Ok(best.into_iter().map(for_a_packet).collect())
    }

    fn builder(&self, depth: Depth) -> Result<Builder> {
        let (sensor, results) = (&self.sensor, &self.options.common.results);
        if depth == Depth::Output && results.has_log() {
            let captures: Vec<&std::path::Path> = self.options.captures.iter().map(AsRef::as_ref).collect();
            let (builder, outputs) = sensor.equip(sensor.builder()?, &captures, false)?;
            // Emptying the last round's file is no part of what is timed.
            outputs.log.start()?;
            return Ok(builder);
        }
        // Streams come before a filter is decided.
        let flows = if results.filter.is_some() { Interest::flows() } else { Interest::flows().streams() };
        let builder = sensor.firewall.iter().cloned().fold(sensor.builder()?, sensor::add);
        let patterns = sensor.patterns.clone().filter(|_| depth >= Depth::Match);
        let mut builder = match depth {
            Depth::Flow => sensor::add(builder, Wants(flows)),
            Depth::Identify => sensor::add(probe::without_handovers(builder), Wants(flows.protocols())),
            _ => builder.module(move |_| Census { parses_all: true, patterns: patterns.clone() }),
        };
        if let Some((ids, _)) = sensor.ids.as_ref().filter(|_| depth >= Depth::Match) {
            builder = sensor::add(builder, ids.clone().events(depth == Depth::Output));
        }
        if depth == Depth::Output {
            builder = sensor::add(builder, results.events.iter().fold(EveLog::new(), EveLog::only))
                .output(std::io::sink());
        }
        Ok(builder)
    }

    /// Packets a second of a whole run.
    pub fn rate(&self, pipelines: usize) -> Result<f64> {
        Ok(rate_of(self.best(&[Run::Engine(Depth::Output, pipelines)])?[0]))
    }

    /// What the stages cost, and the packets a second of whole runs on each of these `counts` of pipelines. All are
    /// timed in the same rounds, so that a prediction and its test have had the same machine.
    pub fn costs_and_rates(&self, counts: &BTreeSet<usize>) -> Result<(Costs, BTreeMap<usize, f64>)> {
        let engine = |depth: Depth| Run::Engine(depth, 1);
        let has_patterns = self.sensor.ids.is_some() || self.sensor.patterns.is_some();
        let has_cores = std::thread::available_parallelism().is_ok_and(|cores| cores.get() > 1);
        let stages = [
            Run::Read,
            Run::Ingress(1),
            Run::Ingress(2),
            engine(Depth::Flow),
            engine(Depth::Identify),
            engine(Depth::Parse),
            if has_cores { Run::SideBySide } else { Run::Skipped },
            if has_patterns { engine(Depth::Match) } else { Run::Skipped },
            engine(Depth::Output),
        ];
        let whole_runs = counts.iter().map(|&count| Run::Engine(Depth::Output, count));
        let mut times = self.best(&stages.into_iter().chain(whole_runs).collect::<Vec<Run>>())?;
        let rates = counts.iter().copied().zip(times.drain(stages.len()..).map(rate_of)).collect();
        let [read, decode, shared, flow, identify, parse, side_by_side, matching, output] =
            std::array::from_fn(|stage| times[stage]);
        // Cores hinder each other mostly in waiting for packets and flows, so the later stages add nothing to that.
        let hindrance = side_by_side[1] / 2.0 - parse[1];
        let contention = (1.0 + hindrance / output[1].max(1e-12)).clamp(1.0, 2.0);
        // A sole pipeline loads the capture while it works on earlier packets, so reading costs it less than it
        // costs alone. One of several gets no such overlap.
        let alone = decode[1].min(flow[1]);
        let dispatch = (shared[1] - alone).max(0.0);
        // Noise must not make a stage cost less than nothing, or count twice.
        let mut reached: f64 = 0.0;
        let [read, decode, flow, identify, parse, matching, output_cost] =
            [read[1].min(alone), alone, flow[1], identify[1], parse[1], matching[1], output[1]].map(|time| {
                let cost = (time - reached).max(0.0);
                reached += cost;
                cost
            });
        let costs = Costs {
            stages: [read, decode, dispatch, flow, identify, parse, matching, output_cost],
            writing: output[2].min(output_cost),
            shares: probe::ingress(&self.sensor.builder()?, self.source(self.packets)?, SHARES)?,
            is_streamed: !self.source(0)?.is_mapped(),
            contention,
        };
        Ok((costs, rates))
    }
}
