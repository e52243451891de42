//! Starting the pipelines' threads, the loop that each of them runs, and adding up their totals.

use std::ops::ControlFlow;
use std::thread::{self, ScopedJoinHandle};

use flowmill_core::{Error, Report};

use super::placement::Cores;
use crate::builder::Builder;
use crate::control::Control;
use crate::ingress::Share;
use crate::monitor::Publisher;
use crate::output::Merger;
use crate::pipeline::Worker;

/// Totals. After a failure they cover what came before it, and the error comes with them.
pub(super) type Finished = (Report, Option<Error>);

/// What brings a pipeline its packets.
pub(super) trait Feeder {
    /// The first call, on the pipeline's thread.
    fn start(&mut self, _: &mut Worker) {}
    /// Gives the worker what has come, or waits a moment for it. It breaks when nothing more will come.
    fn feed(&mut self, worker: &mut Worker, control: &Control) -> ControlFlow<()>;
    /// Its totals so far.
    fn report(&self) -> Report;
    fn finish(self) -> Finished;
}

/// The loop of a pipeline's thread.
fn drive(
    mut feeder: impl Feeder,
    mut worker: Worker,
    mut publisher: Publisher,
    control: &Control,
) -> Finished {
    feeder.start(&mut worker);
    while !control.is_aborted() && !worker.has_failed() && feeder.feed(&mut worker, control).is_continue() {
        publisher.update(|| {
            let mut report = worker.report();
            report.absorb(feeder.report());
            report
        });
    }
    let (mut report, source_failure) = feeder.finish();
    if !control.is_aborted() {
        worker.end_all_flows();
    }
    let (totals, failure, _) = worker.into_totals();
    if failure.is_some() {
        control.abort();
    }
    report.absorb(totals);
    (report, failure.or(source_failure))
}

/// Runs a pipeline for each of `feeders`, and writes their output on the calling thread.
pub(super) fn run_pipelines<F: Feeder + Send>(
    builder: &mut Builder,
    feeders: Vec<F>,
    mut merger: Merger,
    control: &Control,
) -> Finished {
    let count = feeders.len();
    let mut cores = Cores::new(builder.pin, count);
    thread::scope(|scope| {
        let mut threads: Vec<ScopedJoinHandle<'_, Result<Finished, Error>>> = Vec::new();
        let written = control.guard(|| {
            for (index, feeder) in feeders.into_iter().enumerate() {
                let parts = builder.worker_parts(Share { index, count })?;
                let outlet = merger.outlet(index, &builder.sinks);
                let publisher = Publisher::new(builder.monitor.as_ref());
                let core = cores.take();
                let work = move || {
                    core.pin();
                    control.guard(|| Ok(drive(feeder, parts.assemble(outlet)?, publisher, control)))
                };
                let thread = thread::Builder::new().name(format!("flowmill-{index}"));
                threads.push(thread.spawn_scoped(scope, work).map_err(Error::Thread)?);
            }
            builder.forget_modules();
            merger.run(&mut builder.sinks, Publisher::new(builder.monitor.as_ref()));
            Ok(())
        });
        let mut total = Report::default();
        let mut failure = written.err();
        for thread in threads {
            match thread.join().unwrap_or_else(|_| Err(Error::Panic("no message".into()))) {
                Ok((report, error)) => {
                    total.absorb(report);
                    failure = failure.or(error);
                }
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        total.absorb(builder.sinks.report());
        // A run that could not start writes nothing, not even the header of its dump.
        if failure.is_none() || total.packets > 0 {
            failure = failure.or(builder.sinks.finish().err());
        }
        (total, failure)
    })
}
