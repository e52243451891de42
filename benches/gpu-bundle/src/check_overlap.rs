//! The CPU runs rules while the device searches the packets that follow.

use anyhow::{Result, ensure};
use flowmill::experimental::DevicePipeline;
use flowmill::rules::{Ids, Rules};
use flowmill::{Context, Data, Engine, Frame, Interest, MatchOn, Module, PcapFile, Timestamp, Verdict};

use crate::{Tally, inputs};

/// The launches of the calling thread that have not finished.
type Unfinished = extern "C" fn() -> u32;

/// Counts all pieces of streams, and those that it is shown while a launch of its pipeline is in flight.
struct Witness {
    unfinished: Option<Unfinished>,
    pieces: u64,
    overlapped: u64,
}

impl Module for Witness {
    type FlowState = ();

    fn interest(&self) -> Interest {
        Interest::flows().streams()
    }

    fn on_stream(&mut self, _: &mut Context<'_, Self>, _: &Data<'_>) -> Verdict {
        self.pieces += 1;
        self.overlapped += u64::from(self.unfinished.is_some_and(|unfinished| unfinished() > 0));
        Verdict::Pass
    }
}

/// Only the stand-in driver can tell.
fn unfinished_launches() -> Option<Unfinished> {
    // SAFETY: the name ends in a zero, and the stand-in gives its function of that name this type.
    unsafe {
        std::mem::transmute::<*mut libc::c_void, Option<Unfinished>>(libc::dlsym(
            libc::RTLD_DEFAULT,
            c"stand_in_unfinished_launches".as_ptr(),
        ))
    }
}

pub fn on_1_and_16_pipelines(tally: &mut Tally) -> Result<()> {
    let literals = inputs::literals(100);
    let rules = Rules::parse(&inputs::rules(&literals))?;
    let capture =
        inputs::downloads(&inputs::text(&literals, if tally.is_hurried { 1 << 20 } else { 16 << 20 }), 1460)
            .pcap();
    let unfinished = unfinished_launches();
    let run = |match_on: MatchOn, pipelines: usize| {
        let ids = Ids::new(&rules);
        let witness = move |_| Witness { unfinished, pieces: 0, overlapped: 0 };
        let engine = Engine::builder().pipelines(pipelines).match_on(match_on).module(move |_| ids.clone());
        anyhow::Ok(engine.module(witness).run(PcapFile::from_bytes(&capture[..])?)?)
    };
    let alerts = run(MatchOn::Cpu, 1)?.alerts;
    for pipelines in [1, 16] {
        let mut report = run(MatchOn::Cuda, pipelines)?;
        ensure!(
            alerts > 0 && report.alerts == alerts,
            "{pipelines} give {} alerts, not {alerts}",
            report.alerts
        );
        let witnesses: Vec<Witness> = report.take_modules();
        let pieces: u64 = witnesses.iter().map(|witness| witness.pieces).sum();
        let overlapped: u64 = witnesses.iter().map(|witness| witness.overlapped).sum();
        // A short capture is too few batches for 16 pipelines.
        if unfinished.is_some() && report.warnings.is_empty() && !tally.is_hurried {
            println!(
                "  on {pipelines}: {overlapped} of {pieces} segments were inspected while a batch was in flight"
            );
            ensure!(2 * overlapped > pieces, "the CPU waits for the device");
        }
        tally.work += report.counters.get("device.bytes");
        tally.failures.extend(report.warnings);
    }
    Ok(())
}

/// A batch of frames is inspected in parts, each while the device searches the next.
pub fn on_the_wire(tally: &mut Tally) -> Result<()> {
    let literals = inputs::literals(100);
    let rules = Rules::parse(&inputs::rules(&literals))?;
    let capture = inputs::downloads(&inputs::text(&literals, 1 << 20), 1460);
    let unfinished = unfinished_launches();
    let run = |match_on: MatchOn| {
        let ids = Ids::new(&rules);
        let witness = move |_| Witness { unfinished, pieces: 0, overlapped: 0 };
        let engine = Engine::builder().match_on(match_on).module(move |_| ids.clone()).module(witness);
        let mut pipeline = engine.into_pipeline()?;
        let frames =
            capture.packets.iter().map(|packet| Frame::new(packet.frame.clone(), Timestamp::from_secs(1)));
        pipeline.forward_batch(&mut frames.collect());
        anyhow::Ok(pipeline.finish()?)
    };
    let alerts = run(MatchOn::Cpu)?.alerts;
    let mut report = run(MatchOn::Cuda)?;
    ensure!(alerts > 0 && report.alerts == alerts, "there are {} alerts, not {alerts}", report.alerts);
    let Witness { pieces, overlapped, .. } = report.take_modules().remove(0);
    ensure!(
        3 * overlapped > pieces || unfinished.is_none() || !report.warnings.is_empty(),
        "the CPU waits for the device"
    );
    tally.work += report.counters.get("device.bytes");
    tally.failures.extend(report.warnings);
    Ok(())
}

/// The device pipeline hands out the results of one batch while later ones are in flight.
pub fn in_device_pipeline(tally: &mut Tally) -> Result<()> {
    let text = inputs::text(&inputs::literals(100), if tally.is_hurried { 1 << 20 } else { 16 << 20 });
    let source = PcapFile::from_bytes(inputs::downloads(&text, 1460).pcap())?;
    let unfinished = unfinished_launches();
    let mut most_unfinished: u32 = 0;
    let pipeline = DevicePipeline::builder().flows(4096).build()?;
    let totals = pipeline
        .run(source, |_| most_unfinished = most_unfinished.max(unfinished.map_or(0, |count| count())))?;
    ensure!(
        most_unfinished > 0 || unfinished.is_none() || tally.is_hurried || !totals.warnings.is_empty(),
        "the host waits for each batch"
    );
    tally.add(totals);
    Ok(())
}
