//! `analyze --report`: one HTML page about a run.

mod chart;
mod ranking;
mod render;
mod survey;

use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;
use flowmill::Timestamp;
use flowmill::rules::Alert;

use crate::args::Analyze;
use crate::outputs;
use crate::sensor::Sensor;
use crate::summary::Totals;
use survey::Survey;

/// The alerts of one rule.
struct Alerts {
    message: String,
    severity: u8,
    count: u64,
    /// The time and the flow of the first.
    first: (Timestamp, String),
}

/// By generator and signature id.
type AlertsByRule = HashMap<(u32, u32), Alerts>;

pub struct Page {
    file: File,
    path: PathBuf,
    is_filtered: bool,
    alerts: Arc<Mutex<AlertsByRule>>,
}

impl Page {
    /// Creates the file, and listens to the sensor's rules.
    pub fn create<'a>(
        path: &Path,
        sensor: &mut Sensor<'a>,
        captures: impl Iterator<Item = &'a Path>,
    ) -> Result<Self> {
        let (file, alerts) = (
            outputs::create(path, false, sensor.files().chain(captures))?,
            Arc::<Mutex<AlertsByRule>>::default(),
        );
        let kept = alerts.clone();
        let keep = move |&Alert { rule, flow, time, .. }: &Alert<'_>| {
            let new = || Alerts {
                message: rule.message().into(),
                severity: rule.severity(),
                count: 0,
                first: (time, flow.to_string()),
            };
            kept.lock()
                .unwrap_or_else(PoisonError::into_inner)
                .entry((rule.gid(), rule.sid()))
                .or_insert_with(new)
                .count += 1;
        };
        sensor.ids = sensor.ids.take().map(|(ids, rules)| (ids.on_alert(keep), rules));
        Ok(Self { file, path: path.into(), is_filtered: sensor.options.results.filter.is_some(), alerts })
    }

    /// The module that gathers the rest.
    pub fn survey(&self) -> Survey {
        Survey::new(self.is_filtered)
    }

    pub fn write(self, options: &Analyze, mut totals: Totals) -> Result<()> {
        let survey = totals.report.take_modules().into_iter().fold(self.survey(), Survey::merge);
        let alerts = self.alerts.lock().unwrap_or_else(PoisonError::into_inner);
        outputs::write_whole(
            self.file,
            &self.path,
            &render::page(options, &totals, &survey, &alerts).into_string(),
        )
    }
}
