//! Caseless literals over packet payloads, beside Hyperscan. Every match is reported, and both must agree.
//!
//! `cargo bench -p flowmill-benches --features hyperscan --bench hyperscan -- LITERALS CAPTURE`
//!
//! `LITERALS` has one on a line, in hexadecimal. Both paths must be absolute. The feature needs the
//! system's Hyperscan library. Our time includes copying the payloads into batches and sorting the matches.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use flowmill::{Context, Engine, Interest, Module, Packet, Patterns, PcapFile, Verdict};
use flowmill_match::{Input, Matcher, Start};
use hyperscan::prelude::{BlockDatabase, Builder, Matching, Pattern};
use hyperscan::{PatternFlags, Patterns as Expressions};

/// The most payload that is taken from the capture, and how much goes into one turn of each matcher.
const MOST_BYTES: usize = 256 << 20;
const TURN: usize = 2000;

#[derive(Default)]
struct Payloads(Vec<Vec<u8>>, usize);

impl Module for Payloads {
    type FlowState = ();

    fn interest(&self) -> Interest {
        Interest::flows().packets()
    }

    fn on_packet(&mut self, _: &mut Context<'_, Self>, packet: &Packet<'_>) -> Verdict {
        if !packet.payload().is_empty() && self.1 < MOST_BYTES {
            self.0.push(packet.payload().to_vec());
            self.1 += packet.payload().len();
        }
        Verdict::Pass
    }
}

fn timed(total: &mut Duration, work: impl FnOnce() -> Result<()>) -> Result<()> {
    let start = Instant::now();
    work().map(|()| *total += start.elapsed())
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let [literals, capture] = &arguments[..] else { bail!("usage: hyperscan LITERALS CAPTURE") };
    let escape =
        |line: &str| line.as_bytes().chunks(2).map(|pair| format!(r"\x{}", pair.escape_ascii())).collect();
    let expressions: Vec<String> =
        std::fs::read_to_string(literals)?.split_whitespace().map(escape).collect();
    let mut report =
        Engine::builder().pipelines(1).module(|_| Payloads::default()).run(PcapFile::open(capture)?)?;
    let Payloads(payloads, bytes) = report.take_modules().remove(0);

    let patterns = Patterns::new(expressions.iter().map(|text| format!("(?i){text}")))?;
    let mut matcher = Matcher::on_cpu(std::slice::from_ref(&patterns), 1);
    let numbered = expressions
        .iter()
        .enumerate()
        .map(|(id, text)| Ok(Pattern { id: Some(id), ..Pattern::with_flags(text, PatternFlags::CASELESS)? }));
    let database: BlockDatabase = Expressions(numbered.collect::<Result<_>>()?).build()?;
    let scratch = database.alloc_scratch()?;

    let (mut times, mut found, mut matches) = ([Duration::ZERO; 2], [Vec::new(), Vec::new()], 0);
    for (turn, payloads) in payloads.chunks(TURN).enumerate() {
        // Whoever goes second finds the payloads in the cache, so they take turns.
        for side in [turn % 2, 1 - turn % 2] {
            let found = &mut found[side];
            found.clear();
            timed(&mut times[side], || {
                for (number, bytes) in payloads.iter().enumerate() {
                    if side == 0 {
                        matcher.push(
                            Input { set: 0, stream: 0, start: Start::Fresh, bytes, is_last: true },
                            number,
                        );
                        if matcher.is_full() || number + 1 == payloads.len() {
                            matcher.settle(|results| {
                                for (input, &number) in results.tags().iter().enumerate() {
                                    found.extend(
                                        results.hits(input).map(|(id, end)| (number, id, u64::from(end))),
                                    );
                                }
                            });
                        }
                    } else {
                        database.scan(bytes, &scratch, |id, _, end, _| {
                            found.push((number, id, end));
                            Matching::Continue
                        })?;
                    }
                }
                Ok(())
            })?;
        }
        found.iter_mut().for_each(|found| found.sort_unstable());
        ensure!(
            found[0] == found[1],
            "the matches differ: {} against Hyperscan's {}",
            found[0].len(),
            found[1].len()
        );
        matches += found[0].len();
    }
    let [ours, theirs] = times.map(|time| bytes as f64 * 8e-9 / time.as_secs_f64());
    println!(
        "{} literals, {bytes} bytes in {} payloads, {matches} equal matches; {patterns:?}",
        expressions.len(),
        payloads.len()
    );
    println!("flowmill {ours:.2} Gbit/s, Hyperscan {theirs:.2} Gbit/s: {:.2} times as fast", ours / theirs);
    Ok(())
}
