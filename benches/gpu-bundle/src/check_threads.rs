//! Literal work fills a device whatever the shape of the traffic, and no thread holds its batch up.

use anyhow::{Result, ensure};
use flowmill::Patterns;
use flowmill_cuda::{CudaOffload, Routing, failed};
use flowmill_match::Usage;
use flowmill_match::{Input, Matcher, Results, Start};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::{Tally, inputs, launch};

const LEAST_THREADS: usize = 30_000;
const LONGEST_WALK: u32 = 1 << 10;

/// Gives the stream and the length of each input.
type Shape = fn(&mut SmallRng) -> (u32, usize);

const SHAPES: [(&str, Shape); 3] = [
    ("one stream", |_| (0, 1460)),
    ("packets of 64 bytes", |rng| (rng.random_range(0..3), 64)),
    ("mixed traffic", |rng| {
        (rng.random_range(0..500u32).pow(2) / 500, [0, 7, 90, 536, 1460, 9000][rng.random_range(0..6)])
    }),
];

/// Each match as its input's offset, its pattern and its end.
type Found = Vec<(usize, (u32, u32))>;

fn scan(mut matcher: Matcher<usize>, text: &[u8], shape: Shape) -> (Found, Usage) {
    let mut rng = SmallRng::seed_from_u64(5);
    let mut found = Found::new();
    let mut keep = |results: Results<'_, usize>| {
        for (input, &offset) in results.tags().iter().enumerate() {
            found.extend(results.hits(input).map(|hit| (offset, hit)));
        }
    };
    let mut has_started = [false; 500];
    let mut offset: usize = 0;
    while offset < text.len() {
        let (stream, len) = shape(&mut rng);
        let bytes = &text[offset..text.len().min(offset + len)];
        let start = if std::mem::replace(&mut has_started[stream as usize], true) {
            Start::Continue
        } else {
            Start::Fresh
        };
        matcher.push(Input { set: 0, stream, start, bytes, is_last: false }, offset);
        if matcher.is_full() {
            matcher.submit(&mut keep);
        }
        offset += len;
    }
    matcher.settle(&mut keep);
    (found, matcher.usage())
}

fn compare(patterns: Patterns, text: &[u8], shape: Shape, tally: &mut Tally) -> Result<Usage> {
    let sets = [patterns];
    let (expected, _) = scan(Matcher::on_cpu(&sets, 1), text, shape);
    let device = Matcher::offloaded(&sets, 1, &CudaOffload { pipeline: 0, routing: Some(Routing::DEVICE) })?;
    let (found, usage) = scan(device, text, shape);
    ensure!(!expected.is_empty() && found == expected, "the matches differ");
    tally.work += usage.bytes;
    tally.failures.extend(usage.failure.clone());
    Ok(usage)
}

/// Batches start small and double, so the text is long enough for a full one to follow those.
pub fn of_a_full_batch(tally: &mut Tally) -> Result<()> {
    let mut literals = inputs::literals(600);
    let text = inputs::text(&literals, 9 << 20);
    literals.push(vec![b'~'; 3000]);
    for (name, shape) in SHAPES {
        let Usage { most_threads, longest_walk, failure, .. } =
            compare(Patterns::literals(&literals)?, &text, shape, tally)?;
        println!("  {name}: {most_threads} threads, of which none walks more than {longest_walk} bytes");
        ensure!(
            failure.is_some() || most_threads >= LEAST_THREADS && longest_walk <= LONGEST_WALK,
            "{name} is not spread"
        );
    }
    Ok(())
}

/// A string is found once, however many pieces, chunks and batches it spans. A long stream's expressions are the CPU's.
pub fn with_long_matches(tally: &mut Tally) -> Result<()> {
    let text = inputs::text(&inputs::literals(10), 1 << 20);
    let literals = (0..text.len() - 4096).step_by(1999).map(|start| &text[start..start + 4 + start % 4000]);
    let usage = compare(Patterns::literals(literals)?, &text, SHAPES[0].1, tally)?;
    ensure!(usage.failure.is_some() || usage.longest_walk > 3000, "the walks are not counted");
    // The stream is short in some batches and long in others.
    let bursts: Shape =
        |rng| if rng.random_ratio(1, 150) { (0, 9000) } else { (rng.random_range(0..100), 300) };
    let usage = compare(Patterns::new([r"\d{3}[a-z]\b"])?, &text, bursts, tally)?;
    ensure!(
        usage.longest_walk <= 8 << 10,
        "a thread has walked {} bytes for expressions",
        usage.longest_walk
    );
    Ok(())
}

/// It is a check of a stand-in driver, which must run a block's threads side by side for this.
pub fn at_a_barrier(tally: &mut Tally) -> Result<()> {
    let numbers: Vec<u32> = (0..3 * 128).collect();
    // SAFETY: that is what the kernel takes, and the numbers fill its blocks.
    match unsafe { launch::over(flowmill_kernels::BARRIER, "reverse_blocks", &numbers) } {
        Ok(reversed) => {
            ensure!(reversed.iter().map(|number| number ^ 127).eq(numbers), "it gives {reversed:?}")
        }
        Err(error) => tally.failures.push(failed(error).0),
    }
    tally.work += 3 * 128;
    Ok(())
}
