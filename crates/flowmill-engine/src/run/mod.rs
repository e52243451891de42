//! The threads of a run: pipelines, perhaps a dispatcher, and the caller's own as the output stage.

mod affinity;
mod dispatch;
mod merge;
mod placement;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, Scope, ScopedJoinHandle};

use flowmill_capture::{Read, Source};

use crate::stages::front::{Front, Share};
use crate::stages::worker::Worker;
use crate::{Builder, Dispatch, Error, Report};
use dispatch::Dispatcher;
use merge::{Merger, RingOutlet};
use placement::Cores;

/// Each pipeline that reads for itself walks every record, so more than this gain little.
const MOST_DEFAULT_PIPELINES: usize = 16;

/// How the threads of a run are told to end.
struct Control {
    /// Finish what has been read.
    stop: Arc<AtomicBool>,
    /// Something has failed: leave at once.
    abort: AtomicBool,
}

impl Control {
    fn is_aborted(&self) -> bool {
        self.abort.load(Relaxed)
    }

    fn keeps_reading(&self) -> bool {
        !self.stop.load(Relaxed) && !self.is_aborted()
    }

    /// Runs `work`, and aborts the run if it fails or panics.
    fn guard<T>(&self, work: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
        let result = catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
            let text =
                panic.downcast_ref::<&str>().copied().or(panic.downcast_ref::<String>().map(String::as_str));
            Err(Error::Panic(text.unwrap_or("no message").into()))
        });
        self.abort.fetch_or(result.is_err(), Relaxed);
        result
    }
}

/// A thread's totals. If its source failed, they cover what came before, and the error comes with them.
type Finished = (Report, Option<Error>);

struct Threads<'scope, 'env> {
    scope: &'scope Scope<'scope, 'env>,
    control: &'env Control,
    cores: Cores,
    handles: Vec<ScopedJoinHandle<'scope, Result<Finished, Error>>>,
}

impl<'scope> Threads<'scope, '_> {
    fn spawn(
        &mut self,
        name: String,
        work: impl FnOnce() -> Result<Finished, Error> + Send + 'scope,
    ) -> Result<(), Error> {
        let (control, core) = (self.control, self.cores.take());
        let spawned = thread::Builder::new().name(name).spawn_scoped(self.scope, move || {
            core.pin();
            control.guard(work)
        });
        self.handles.push(spawned.map_err(Error::Thread)?);
        Ok(())
    }
}

pub(crate) fn run<S: Source>(mut builder: Builder, source: S) -> Result<Report, Error> {
    builder.check()?;
    let (count, replicas) = plan(&builder, &source);
    let has_dispatcher = count > 1 && replicas.is_none();
    let control = &Control { stop: builder.stop.clone(), abort: AtomicBool::new(false) };
    thread::scope(|scope| {
        let cores = Cores::new(builder.pin, count + usize::from(has_dispatcher));
        let mut threads = Threads { scope, control, cores, handles: Vec::new() };
        let written = control.guard(|| {
            let mut merger = Merger::new(control);
            if has_dispatcher {
                start_dispatched(&mut builder, source, count, &mut merger, &mut threads)?;
            } else {
                for (index, source) in replicas.unwrap_or_else(|| vec![source]).into_iter().enumerate() {
                    let share = Share { index, count };
                    let (front, worker) = (builder.front(share), builder.worker(share)?);
                    let outlet = merger.outlet(&builder.sinks);
                    threads.spawn(format!("flowmill-{index}"), move || {
                        read(source, front, worker(outlet)?, share, control)
                    })?;
                }
            }
            merger.run(&mut builder.sinks)
        });
        let (mut total, mut failure) = (Report::default(), written.err());
        for handle in threads.handles {
            match handle.join().unwrap_or_else(|_| Err(Error::Panic("no message".into()))) {
                Ok((report, error)) => {
                    total.absorb(report);
                    failure = failure.or(error);
                }
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        builder.sinks.report(&mut total);
        failure.map_or(Ok(total), Err)
    })
}

/// The number of pipelines, and a source for each if they read for themselves.
fn plan<S: Source>(builder: &Builder, source: &S) -> (usize, Option<Vec<S>>) {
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
    source: impl Source + 'scope,
    count: usize,
    merger: &mut Merger<'env>,
    threads: &mut Threads<'scope, 'env>,
) -> Result<(), Error> {
    let control = threads.control;
    let mut dispatcher = Dispatcher::new(builder.dispatch, builder.seed, control);
    for index in 0..count {
        let worker = builder.worker(Share { index, count })?;
        let (inbox, outlet) = dispatcher.add_pipeline(merger.outlet(&builder.sinks));
        threads
            .spawn(format!("flowmill-{index}"), move || dispatch::serve(inbox, worker(outlet)?, control))?;
    }
    let front = builder.front(Share::ALL);
    threads.spawn("flowmill-dispatch".into(), move || Ok(dispatcher.run(source, front)))
}

/// The loop of a pipeline that reads the source itself.
fn read(
    mut source: impl Source,
    mut front: Front,
    mut worker: Worker<RingOutlet<'_>>,
    share: Share,
    control: &Control,
) -> Result<Finished, Error> {
    let (mut records, mut failure) = (Vec::new(), None);
    while control.keeps_reading() && !worker.has_failed() {
        match source.read(&mut records) {
            Ok(Read::Batch(block)) => {
                let bytes = block.bytes();
                front.admit_all(&records, bytes, &mut worker);
                worker.run_staged(bytes);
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
    if control.is_aborted() {
        return Ok(Finished::default());
    }
    let (mut report, _) = worker.finish()?;
    report.absorb(front.finish());
    if share.index == 0 {
        add_notes(source, &mut report);
    }
    Ok((report, failure))
}

fn add_notes(source: impl Source, report: &mut Report) {
    let notes = source.finish();
    report.skipped.note("damaged_record", notes.damaged);
    report.warnings = notes.warnings;
}
