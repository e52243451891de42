//! The threads of a run: pipelines, perhaps a dispatcher, and the caller's own as the output stage.

mod affinity;
mod dispatch;
mod files;
#[cfg(target_os = "linux")]
mod live;
mod merge;
mod placement;
pub mod probe;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, Scope, ScopedJoinHandle};

use flowmill_capture::Origin;

use crate::monitor::Post;
use crate::stages::worker::{Outlet, Worker};
use crate::{Builder, Error, Report};
use merge::Merger;
use placement::Cores;

/// How the threads of a run are told to end.
struct Control {
    /// Finish what has been read.
    stop: Arc<AtomicBool>,
    /// A writer has failed. The others still get the end of every flow.
    has_lost_writer: AtomicBool,
    /// Something else has failed: leave at once.
    abort: AtomicBool,
}

impl Control {
    fn new(builder: &Builder) -> Self {
        Self {
            stop: builder.stop.clone(),
            has_lost_writer: AtomicBool::new(false),
            abort: AtomicBool::new(false),
        }
    }

    fn is_aborted(&self) -> bool {
        self.abort.load(Relaxed)
    }

    fn keeps_reading(&self) -> bool {
        !self.stop.load(Relaxed) && !self.has_lost_writer.load(Relaxed) && !self.is_aborted()
    }

    /// Ends a pipeline. Unless it or the run has failed, its flows are ended first.
    fn finish<O: Outlet>(&self, mut worker: Worker<O>) -> Finished {
        if !self.is_aborted() {
            worker.end_all_flows();
        }
        let (report, failure, _) = worker.into_totals();
        self.abort.fetch_or(failure.is_some(), Relaxed);
        (report, failure)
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

/// A thread's totals. If it or its source failed, they cover what came before, and the error comes with them.
type Finished = (Report, Option<Error>);

struct Threads<'scope, 'env: 'scope> {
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

pub(crate) fn run(mut builder: Builder, source: Origin) -> Finished {
    let control = &Control::new(&builder);
    let started = match source {
        Origin::File(file) => files::run(&mut builder, file, control),
        #[cfg(target_os = "linux")]
        Origin::Wire(mut wire) => live::run(&mut builder, &mut *wire, control),
    };
    started.unwrap_or_else(|error| (Report::default(), Some(error)))
}

/// Has `start` spawn `count` threads, writes their output, and adds up their totals.
fn supervise<'env>(
    builder: &mut Builder,
    control: &'env Control,
    count: usize,
    start: impl for<'scope> FnOnce(
        &mut Builder,
        &mut Merger<'env>,
        &mut Threads<'scope, 'env>,
    ) -> Result<(), Error>,
) -> Finished {
    thread::scope(|scope| {
        let mut threads =
            Threads { scope, control, cores: Cores::new(builder.pin, count), handles: Vec::new() };
        let written = control.guard(|| {
            let mut merger = Merger::new(control);
            start(builder, &mut merger, &mut threads)?;
            builder.forget_modules();
            merger.run(&mut builder.sinks, Post::new(builder.monitor.as_ref()));
            Ok(())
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
        total.absorb(builder.sinks.report());
        // A run that could not start writes nothing, not even the header of its dump.
        if failure.is_none() || total.packets > 0 {
            failure = failure.or(builder.sinks.finish().err());
        }
        (total, failure)
    })
}
