//! The threads of a run: one for each pipeline, and the caller's own as the output stage.

mod files;
#[cfg(target_os = "linux")]
mod live;
mod placement;
pub mod probe;
mod threads;

use std::sync::Arc;

use flowmill_capture::{Origin, Source};
use flowmill_core::{Error, Report};

use crate::builder::Builder;
use crate::control::Control;

impl Builder {
    /// Runs the pipelines on threads of their own until `source` ends, or the run is [stopped](Self::stop_on).
    pub fn run(self, source: impl Source) -> Result<Report, Error> {
        let (report, failure) = self.run_keeping_totals(source);
        failure.map_or(Ok(report), Err)
    }

    /// The same as [`run`](Self::run), but a failure comes with the totals of what was read before it.
    pub fn run_keeping_totals(self, source: impl Source) -> (Report, Option<Error>) {
        self.run_origin(source.into_origin())
    }

    fn run_origin(mut self, origin: Origin) -> (Report, Option<Error>) {
        let control = Arc::new(Control::new(self.stop.clone()));
        let started = match origin {
            Origin::File(file) => files::run(&mut self, *file, &control),
            #[cfg(target_os = "linux")]
            Origin::Wire(mut wire) => live::run(&mut self, &mut *wire, &control),
        };
        let (report, failure) = started.unwrap_or_else(|error| (Report::default(), Some(error)));
        log_warnings(&report);
        (report, failure)
    }
}

/// Gives a report's warnings to the program's logger, if it has one.
pub(crate) fn log_warnings(report: &Report) {
    for warning in &report.warnings {
        log::warn!(target: "flowmill", "{warning}");
    }
}
