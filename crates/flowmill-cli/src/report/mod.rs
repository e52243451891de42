//! `analyze --report`: one HTML page about a run.

mod chart;
mod hosts;
mod ranking;
mod render;
mod survey;

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;
use flowmill::rules::Alert;
use flowmill::{Direction, Flow, Timestamp};

use crate::args::Analyze;
use crate::outputs::{self, Document, Readers};
use crate::sensor::Sensor;
use crate::summary::Totals;
use survey::Survey;

/// The alerts of one rule.
struct Alerts {
    message: String,
    severity: u8,
    count: u64,
    /// The time and the route of the first.
    first: (Timestamp, String),
}

/// By generator and signature id.
type AlertsByRule = HashMap<(u32, u32), Alerts>;

pub struct Page {
    document: Document,
    is_filtered: bool,
    alerts: Arc<Mutex<AlertsByRule>>,
}

impl Page {
    /// Prepares the file, and listens to the sensor's rules.
    pub fn create<'a>(
        path: &Path,
        sensor: &mut Sensor<'a>,
        captures: impl Iterator<Item = &'a Path>,
    ) -> Result<Self> {
        outputs::check(&[path], &sensor.files().chain(captures).collect::<Vec<_>>(), None)?;
        let document = Document::prepare(path, Readers::OwnerAndGroup)?;
        let alerts = Arc::<Mutex<AlertsByRule>>::default();
        let kept = alerts.clone();
        let keep = move |&Alert { rule, flow, direction, time, .. }: &Alert<'_>| {
            let new = || Alerts {
                message: rule.message().into(),
                severity: rule.severity(),
                count: 0,
                first: (time, route(flow, direction)),
            };
            kept.lock()
                .unwrap_or_else(PoisonError::into_inner)
                .entry((rule.gid(), rule.sid()))
                .or_insert_with(new)
                .count += 1;
        };
        sensor.ids = sensor.ids.take().map(|(ids, rules)| (ids.on_alert(keep), rules));
        Ok(Self { document, is_filtered: sensor.options.results.filter.is_some(), alerts })
    }

    /// The module that gathers the rest.
    pub fn survey(&self) -> Survey {
        Survey::new(self.is_filtered)
    }

    pub fn write(self, options: &Analyze, mut totals: Totals) -> Result<()> {
        let survey = totals.report.take_modules().into_iter().fold(self.survey(), Survey::merge);
        let alerts = self.alerts.lock().unwrap_or_else(PoisonError::into_inner);
        self.document.write(&render::page(options, &totals, &survey, &alerts).into_string())
    }
}

/// Who sent a packet to whom, such as `TCP 10.0.0.2:80 -> 10.0.0.1:40000`.
fn route(flow: &Flow, direction: Direction) -> String {
    let transport = flow.transport();
    let (source, destination) = (flow.sender(direction), flow.sender(direction.reverse()));
    match transport.has_ports() {
        true => format!("{transport} {source} -> {destination}"),
        false => format!("{transport} {} -> {}", source.ip(), destination.ip()),
    }
}
