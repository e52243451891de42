//! What goes on beside a live run: the status line, `stats` events, and SIGHUP.

use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use flowmill::modules::FirewallRules;
use flowmill::rules::Rules;
use flowmill::{Monitor, Report};
use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use serde_json::json;

use crate::args::wire::Operation;
use crate::log::Log;
use crate::outputs::RotatingDump;
use crate::sensor::{Outputs, Sensor, Stance};
use crate::summary::{self, Totals};
use crate::{rules, tell, warn};

const STEP: Duration = Duration::from_millis(100);
const STATUS: Duration = Duration::from_secs(1);
/// Replaced rules are freed here after this long, so that no pipeline stops to do it.
const RETIREMENT: Duration = Duration::from_secs(3);

/// Gives the totals at any moment, on any thread.
#[derive(Clone)]
pub struct Gauge {
    monitor: Monitor,
    log: Log,
    dump: Option<RotatingDump>,
    stance: Stance,
    rules: Arc<Mutex<Option<[u64; 2]>>>,
}

impl Gauge {
    pub fn read(&self) -> Totals {
        self.complete(self.monitor.report())
    }

    fn complete(&self, report: Report) -> Totals {
        let rules = *self.rules.lock().unwrap_or_else(PoisonError::into_inner);
        let more = self.log.counters().into_iter().chain(self.dump.iter().flat_map(RotatingDump::counter));
        Totals { report, rules, stance: self.stance, more: more.collect() }
    }
}

pub struct Operator<'a, 'options> {
    sensor: &'a mut Sensor<'options>,
    gauge: Gauge,
    hangup: Arc<AtomicBool>,
    /// Of `stats` events, if they are wanted.
    interval: Option<Duration>,
    started: Instant,
    retired: Vec<(Instant, Rules)>,
}

impl<'a, 'options> Operator<'a, 'options> {
    pub fn new(
        sensor: &'a mut Sensor<'options>,
        operation: &Operation,
        monitor: Monitor,
        outputs: &Outputs,
        hangup: Arc<AtomicBool>,
    ) -> Self {
        let gauge = Gauge {
            monitor,
            log: outputs.log.clone(),
            dump: outputs.dump.clone(),
            stance: sensor.stance,
            rules: Arc::new(Mutex::new(sensor.rule_counts())),
        };
        let is_wanted = operation.stats_interval > 0 && sensor.options.results.logs("stats");
        let interval = is_wanted.then(|| Duration::from_secs(operation.stats_interval.into()));
        Self { sensor, gauge, hangup, interval, started: Instant::now(), retired: Vec::new() }
    }

    pub fn gauge(&self) -> Gauge {
        self.gauge.clone()
    }

    /// Does its work on another thread for as long as `run` takes.
    pub fn attend<T>(&mut self, run: impl FnOnce() -> T) -> T {
        let line = if self.sensor.has_terminal() { ProgressBar::no_length() } else { ProgressBar::hidden() };
        line.set_style(
            ProgressStyle::with_template("{wide_msg}").unwrap_or_else(|_| ProgressStyle::default_spinner()),
        );
        std::thread::scope(|scope| {
            let (_running, ended) = channel::<()>();
            scope.spawn(move || {
                let (mut shown, mut logged) = ((self.started, Report::default()), self.started);
                while ended.recv_timeout(STEP) == Err(RecvTimeoutError::Timeout) {
                    if self.hangup.swap(false, Relaxed) {
                        line.suspend(|| self.reload());
                    }
                    self.retired.retain(|(since, _)| since.elapsed() < RETIREMENT);
                    if let Some(interval) = self.interval.filter(|&interval| logged.elapsed() >= interval) {
                        logged = (logged + interval).max(Instant::now() - STEP);
                        self.log_stats(self.gauge.monitor.report());
                    }
                    if !line.is_hidden() && shown.0.elapsed() >= STATUS {
                        let totals = self.gauge.read();
                        line.set_message(status(
                            &totals,
                            &shown.1,
                            shown.0.elapsed(),
                            self.started.elapsed(),
                        ));
                        shown = (Instant::now(), totals.report);
                    }
                }
                line.finish_and_clear();
            });
            run()
        })
    }

    /// Writes a `stats` event, if those are wanted, and gives the report back.
    pub fn log_stats(&mut self, report: Report) -> Report {
        let totals = self.gauge.complete(report);
        if self.interval.is_some() {
            let (mut stats, now) =
                (totals.json(), jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%S%.6f+0000"));
            stats["uptime"] = self.started.elapsed().as_secs().into();
            // These are the names under which Suricata's dashboards look for the totals.
            let Report { packets, bytes, kernel_drops, flows, open_flows, alerts, ref skipped, .. } =
                totals.report;
            stats["capture"] =
                json!({ "kernel_packets": packets + kernel_drops, "kernel_drops": kernel_drops });
            stats["decoder"] = json!({ "pkts": packets, "bytes": bytes, "invalid": skipped.total() });
            stats["flow"] = json!({ "total": flows, "active": open_flows });
            stats["detect"] = json!({ "alert": alerts });
            let event = json!({ "timestamp": now.to_string(), "event_type": "stats", "stats": stats });
            // If the log has failed, the engine finds that out too.
            let _ = self.gauge.log.write_all(format!("{event}\n").as_bytes());
        }
        totals.report
    }

    /// Whatever cannot be loaded stays as it was.
    fn reload(&mut self) {
        let dump = self.gauge.dump.as_ref().map_or(Ok(()), RotatingDump::reopen);
        let results = [self.gauge.log.reopen(), dump, self.reload_firewall(), self.reload_rules()];
        for error in results.iter().filter_map(|result| result.as_ref().err()) {
            warn(format_args!("{error:#}; going on as before"));
        }
        if results.iter().all(Result::is_ok) {
            tell("flowmill: reloaded");
        }
    }

    fn reload_firewall(&mut self) -> Result<()> {
        if let Some((firewall, path)) =
            self.sensor.firewall.as_mut().zip(self.sensor.options.results.firewall.as_ref())
        {
            firewall.reload(&FirewallRules::from_file(path)?)?;
        }
        Ok(())
    }

    fn reload_rules(&mut self) -> Result<()> {
        let options = self.sensor.options;
        if let Some((ids, present)) = &mut self.sensor.ids {
            let new = rules::load(&options.results.rules, &options.rules)?;
            if let Some(skipped) = new.disarms(present) {
                bail!("{skipped}; a rule that is running would be lost");
            }
            ids.reload(&new);
            self.retired.push((Instant::now(), std::mem::replace(present, new)));
            *self.gauge.rules.lock().unwrap_or_else(PoisonError::into_inner) = self.sensor.rule_counts();
        }
        Ok(())
    }
}

/// The rates are those since `before`, which was `interval` ago.
fn status(totals: &Totals, before: &Report, interval: Duration, uptime: Duration) -> String {
    let (now, seconds) = (&totals.report, interval.as_secs_f64());
    let rate = |now: u64, before: u64| now.saturating_sub(before) as f64 / seconds;
    let (packets, bits) =
        (HumanCount(rate(now.packets, before.packets) as u64), rate(now.bytes, before.bytes) * 8e-6);
    let counts = [
        ("flows", Some(now.open_flows)),
        ("alerts", totals.rules.map(|_| now.alerts)),
        (
            if totals.really_drops() { "dropped" } else { "would drop" },
            (totals.stance != Stance::Watching).then(|| now.dropped.total()),
        ),
        ("kernel drops", Some(now.kernel_drops)),
    ];
    let counts =
        counts.into_iter().filter_map(|(name, count)| Some(format!("  {name} {}", HumanCount(count?))));
    let uptime =
        if uptime.as_secs() < 120 { format!("{} s", uptime.as_secs()) } else { summary::duration(uptime) };
    format!("{uptime}  {packets} pkt/s  {bits:.1} Mbit/s{}", counts.collect::<String>())
}
