//! A run over captures, which the pipelines read together.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::thread;

use flowmill_capture::PcapFile;
use flowmill_core::{Error, Report};

use super::threads::{Feeder, Finished, run_pipelines};
use crate::builder::Builder;
use crate::control::Control;
use crate::ingress::{Next, ReaderHandle};
use crate::options::MatchOn;
use crate::output::Merger;
use crate::pipeline::Worker;

/// One thread writes all output, so more pipelines than this gain little unless rules keep them busy.
const MOST_DEFAULT_PIPELINES: usize = 16;

pub(super) fn run(builder: &mut Builder, file: PcapFile, control: &Arc<Control>) -> Result<Finished, Error> {
    builder.policy.is_inline = false;
    builder.reads_capture = true;
    builder.check()?;
    let count = builder.pipelines.unwrap_or_else(|| default_pipelines(&file));
    let mut reader = builder.shared_reader(file, count);
    reader.feeds_device = builder.match_on == MatchOn::Cuda;
    let feeder = |pipeline| FileFeeder { reader: reader.handle(builder.decoder()), pipeline, reached: 1 };
    let feeders: Vec<FileFeeder<'_>> = (0..count).map(feeder).collect();
    Ok(run_pipelines(builder, feeders, Merger::for_files(count, control), control))
}

fn default_pipelines(file: &PcapFile) -> usize {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    // A pipe or a decompressor has a thread of its own.
    (cores - usize::from(!file.is_mapped())).clamp(1, MOST_DEFAULT_PIPELINES)
}

struct FileFeeder<'a> {
    reader: ReaderHandle<'a>,
    pipeline: usize,
    /// The pipeline has processed all of its packets before this number.
    reached: u64,
}

impl Feeder for FileFeeder<'_> {
    fn feed(&mut self, worker: &mut Worker, control: &Control) -> ControlFlow<()> {
        match self.reader.next(control.keeps_reading()) {
            Next::Stretch(stretch) => {
                worker.search_ahead(&stretch, || self.reader.peek(control.keeps_reading()), self.pipeline);
                worker.process_stretch(&stretch, self.pipeline);
                self.reached = stretch.end_number();
                self.reader.release(stretch);
                worker.flush_if_due(self.reached);
            }
            Next::Idle => worker.flush(self.reached),
            Next::Sleep => {
                // The pipeline that holds the reading up may itself wait for this one's output or turn.
                worker.flush(self.reached);
                self.reader.sleep();
            }
            Next::End => return ControlFlow::Break(()),
        }
        ControlFlow::Continue(())
    }

    fn report(&self) -> Report {
        self.reader.report()
    }

    fn finish(self) -> Finished {
        self.reader.finish()
    }
}
