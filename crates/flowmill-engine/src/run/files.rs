//! A run over captures, whose pipelines read for themselves or are fed by a dispatcher.

use std::thread;

use flowmill_capture::{PcapFile, Read};

use super::dispatch::{self, Dispatcher};
use super::merge::{Merger, RingOutlet};
use super::{Control, Finished, Threads, supervise};
use crate::monitor::Post;
use crate::stages::front::{Front, Share};
use crate::stages::worker::Worker;
use crate::{Builder, Dispatch, Error, Report};

/// Each pipeline that reads for itself walks every record, so more than this gain little.
const MOST_DEFAULT_PIPELINES: usize = 16;

pub(super) fn run(builder: &mut Builder, source: PcapFile, control: &Control) -> Result<Finished, Error> {
    builder.policy.is_inline = false;
    builder.check()?;
    let (count, replicas) = plan(builder, &source);
    let has_dispatcher = count > 1 && replicas.is_none();
    Ok(supervise(builder, control, count + usize::from(has_dispatcher), |builder, merger, threads| {
        if has_dispatcher {
            return start_dispatched(builder, source, count, merger, threads);
        }
        for (index, source) in replicas.unwrap_or_else(|| vec![source]).into_iter().enumerate() {
            let share = Share { index, count };
            let (front, worker) = (builder.front(share), builder.worker(share)?);
            let (outlet, post) = (merger.outlet(&builder.sinks), Post::new(builder.monitor.as_ref()));
            threads.spawn(format!("flowmill-{index}"), move || {
                Ok(read(source, front, worker(outlet)?, share, post, control))
            })?;
        }
        Ok(())
    }))
}

/// The number of pipelines, and a source for each if they read for themselves.
fn plan(builder: &Builder, source: &PcapFile) -> (usize, Option<Vec<PcapFile>>) {
    let cores = thread::available_parallelism().map_or(1, usize::from).min(MOST_DEFAULT_PIPELINES);
    let count = builder.pipelines.unwrap_or(cores);
    match (builder.dispatch == Dispatch::SelfService).then(|| source.replicate(count)).flatten() {
        Some(replicas) => (count, Some(replicas)),
        // The dispatcher takes a core, and a stream's reader another.
        None => (builder.pipelines.unwrap_or(cores.saturating_sub(2).max(1)), None),
    }
}

fn start_dispatched<'scope, 'env>(
    builder: &mut Builder,
    source: PcapFile,
    count: usize,
    merger: &mut Merger<'env>,
    threads: &mut Threads<'scope, 'env>,
) -> Result<(), Error> {
    let control = threads.control;
    let mut dispatcher = Dispatcher::new(builder.dispatch, builder.seed, control);
    for index in 0..count {
        let worker = builder.worker(Share { index, count })?;
        let (inbox, outlet) = dispatcher.add_pipeline(merger.outlet(&builder.sinks));
        let post = Post::new(builder.monitor.as_ref());
        threads.spawn(format!("flowmill-{index}"), move || {
            Ok(dispatch::serve(inbox, worker(outlet)?, post, control))
        })?;
    }
    let (front, post) = (builder.front(Share::ALL), Post::new(builder.monitor.as_ref()));
    threads.spawn("flowmill-dispatch".into(), move || Ok(dispatcher.run(source, front, post)))
}

/// The loop of a pipeline that reads the source itself.
fn read(
    mut source: PcapFile,
    mut front: Front,
    mut worker: Worker<RingOutlet<'_>>,
    share: Share,
    mut post: Post,
    control: &Control,
) -> Finished {
    let (mut records, mut failure) = (Vec::new(), None);
    while control.keeps_reading() && !worker.has_failed() {
        post.update(|| {
            let mut report = worker.report();
            report.absorb(front.report());
            report
        });
        match source.read(&mut records) {
            Ok(Read::Batch(block)) => {
                let mut bytes = block.bytes();
                worker.enter_block(&block);
                front.admit_all(&records, bytes, &mut worker);
                worker.run_staged(&mut bytes);
                worker.flush_if_due(front.next_number());
            }
            Ok(Read::Idle) => worker.flush(front.next_number()),
            Ok(Read::End) => break,
            Err(error) => {
                failure = Some(error.into());
                break;
            }
        }
    }
    let (mut report, own_failure) = control.finish(worker);
    report.absorb(front.finish());
    if share.index == 0 {
        add_notes(source, &mut report);
    }
    (report, own_failure.or(failure))
}

pub(super) fn add_notes(source: PcapFile, report: &mut Report) {
    let notes = source.finish();
    report.skipped.note("damaged_record", notes.damaged);
    report.counters.note("clock.stray_timestamps", notes.stray_timestamps);
    report.warnings.extend(notes.warnings);
}
