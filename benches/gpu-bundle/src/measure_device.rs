//! Literal matching on one device, from the bus up.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use flowmill::Patterns;
use flowmill_cuda::cust::stream::{Stream, StreamFlags};
use flowmill_cuda::{CudaDevice, CudaOffload, Gpu, Job, Mirror, Plan, Routing, failed};
use flowmill_match::Matcher;

use crate::driver::Registers;
use crate::figures::{Gaps, best_seconds};
use crate::inputs;

const CHUNKS: [usize; 4] = [64, 256, 512, 1456];
const BATCHES: [usize; 4] = [64 << 10, 1 << 20, 4 << 20, 32 << 20];

fn gbits(bytes: usize, seconds: f64) -> f64 {
    bytes as f64 * 8.0 / seconds / 1e9
}

/// The rate at which pinned memory reaches the device.
fn ceiling(bytes: usize) -> Result<f64> {
    Gpu::of(0).map_err(failed)?;
    let (mut mirror, stream) =
        (Mirror::<u8>::new(bytes).map_err(failed)?, Stream::new(StreamFlags::DEFAULT, None).map_err(failed)?);
    // SAFETY: the copy is waited for.
    let copy = || Ok(unsafe { mirror.upload(bytes, &stream) }.and(stream.synchronize()).map_err(failed)?);
    Ok(gbits(bytes, best_seconds(copy)?))
}

/// For a batch that lies packed: the seconds of the kernel, of a round trip, and of each of many with two in flight.
fn times(patterns: &Patterns, batch: &[u8], chunk: usize, count: usize) -> Result<[f64; 3]> {
    let (mut device, mut plan) = (CudaDevice::open(0)?, Plan::default());
    device.load(&patterns.flat_automata()[0].table)?;
    for start in (0..batch.len()).step_by(chunk) {
        plan.push_cut(
            Job { offset: start as u32, len: chunk.min(batch.len() - start) as u32, ..Job::default() },
            false,
        );
    }
    plan.finish();
    let trips = |device: &mut CudaDevice, count: usize| -> Result<()> {
        // SAFETY: the batch outlives the device, and the jobs lie within it and start at the root of its one table.
        let submit = |device: &mut CudaDevice| unsafe { device.submit(&plan, batch, batch.len(), None) };
        submit(device)?;
        for left in (0..count).rev() {
            if left > 0 {
                submit(device)?;
            }
            ensure!(device.collect()?.hits.is_some(), "the match buffer was full");
        }
        Ok(())
    };
    let (many, one) = (best_seconds(|| trips(&mut device, count))?, best_seconds(|| trips(&mut device, 1))?);
    Ok([best_seconds(|| Ok(device.repeat_kernel(count)?))? / count as f64, one, many / count as f64])
}

/// The rate of a whole matcher, which also packs the batches or registers the text, and orders the matches.
fn matcher_rate(mut matcher: Matcher<()>, text: &[u8], chunk: usize) -> Result<f64> {
    let seconds = best_seconds(|| {
        for bytes in text.chunks(chunk) {
            matcher.push_alone(0..1, [bytes, &[]], ());
            if matcher.is_full() {
                matcher.submit(|_| {});
            }
        }
        matcher.settle(|_| {});
        Ok(())
    })?;
    if let Some(failure) = matcher.usage().failure {
        bail!("{failure}");
    }
    Ok(gbits(text.len(), seconds))
}

/// Each measurement takes about so many `bytes`.
pub fn all(bytes: usize, gaps: &mut Gaps) -> Result<()> {
    let literals = inputs::literals(15_000);
    let sets = [Patterns::literals(&literals)?];
    let text = Arc::new(inputs::text(&literals, bytes));
    let ceiling = ceiling(bytes).map_err(|error| gaps.mark(&error));
    let of_ceiling = |show: &dyn Fn(f64) -> String| ceiling.clone().map_or_else(|mark| mark, show);
    println!("\nPinned copy to the device: {} Gbit/s", of_ceiling(&|ceiling| format!("{ceiling:.1}")));
    println!("\n15,000 literals, in Gbit/s");
    println!("batch KiB  chunk  kernel alone  with transfers  of the ceiling  latency in us");
    for (batch, chunk) in BATCHES
        .into_iter()
        .filter(|&batch| batch <= bytes)
        .flat_map(|batch| CHUNKS.map(|chunk| (batch, chunk)))
    {
        print!("{:9}  {chunk:5}", batch >> 10);
        match times(&sets[0], &text[..batch], chunk, (bytes / batch / 4).clamp(2, 64)) {
            Ok([kernel, latency, overlapped]) => {
                let rate = gbits(batch, overlapped);
                let share = of_ceiling(&|ceiling| format!("{:.0}%", 100.0 * rate / ceiling));
                println!("  {:12.1}  {rate:14.1}  {share:>14}  {:13.0}", gbits(batch, kernel), latency * 1e6);
            }
            Err(error) => println!("  {:>12}", gaps.mark(&error)),
        }
    }
    println!("\nThe same through one thread's matcher\nchunk    CPU  device, packed  in place");
    let device = || -> Result<Matcher<()>> {
        Ok(Matcher::offloaded(&sets, 0, &CudaOffload { pipeline: 0, routing: Some(Routing::DEVICE) })?)
    };
    let lent = || -> Result<Matcher<()>> {
        ensure!(Registers::probe()?.heap, "the driver does not register memory");
        let mut matcher = device()?;
        matcher.lend(|| text.clone());
        Ok(matcher)
    };
    for chunk in CHUNKS {
        let [cpu, packed, in_place] = [Ok(Matcher::on_cpu(&sets, 0)), device(), lent()]
            .map(|matcher| gaps.cell(matcher.and_then(|matcher| matcher_rate(matcher, &text, chunk)), 1));
        println!("{chunk:5}  {cpu:>5}  {packed:>14}  {in_place:>8}");
    }
    Ok(())
}
