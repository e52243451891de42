//! Traffic over time.

use std::collections::BTreeMap;

use flowmill::Timestamp;
use indicatif::DecimalBytes;
use maud::{Markup, html};

use super::render::date;
use crate::summary::duration;

/// The widths of a bar in milliseconds. Each divides the next, and after the last they double.
const WIDTHS: [u64; 13] = [1, 5, 10, 50, 100, 500, 1000, 5000, 10_000, 60_000, 300_000, 600_000, 3_600_000];
const MOST_BARS: u64 = 200;
const MOST_KEPT: usize = 1 << 16;

/// Bytes by stretches of time, which grow wider when there are too many.
#[derive(Clone, Default)]
pub struct Timeline {
    level: usize,
    /// By the millisecond at which each starts.
    bytes: BTreeMap<u64, u64>,
}

impl Timeline {
    fn width(&self) -> u64 {
        WIDTHS.get(self.level).copied().unwrap_or_else(|| WIDTHS[12] << (self.level - 12))
    }

    fn add_at(&mut self, millisecond: u64, bytes: u64) {
        let start = millisecond - millisecond % self.width();
        match self.bytes.last_entry().filter(|last| *last.key() == start) {
            Some(mut last) => *last.get_mut() += bytes,
            None => *self.bytes.entry(start).or_default() += bytes,
        }
    }

    fn widen(&mut self) {
        self.level += 1;
        std::mem::take(&mut self.bytes).into_iter().for_each(|(start, bytes)| self.add_at(start, bytes));
    }

    pub fn add(&mut self, time: Timestamp, bytes: u64) {
        self.add_at(time.as_nanos() / 1_000_000, bytes);
        while self.bytes.len() > MOST_KEPT {
            self.widen();
        }
    }

    pub fn merge(&mut self, other: Self) {
        while self.level < other.level {
            self.widen();
        }
        other.bytes.into_iter().for_each(|(start, bytes)| self.add_at(start, bytes));
    }

    fn span(&self) -> Option<(u64, u64)> {
        Some((*self.bytes.first_key_value()?.0, *self.bytes.last_key_value()?.0 + self.width()))
    }

    pub fn chart(mut self) -> Markup {
        while self.span().is_some_and(|(start, end)| (end - start) / self.width() > MOST_BARS) {
            self.widen();
        }
        let (Some((start, end)), Some(&peak)) = (self.span(), self.bytes.values().max()) else {
            return html! { p.none { "There was no traffic." } };
        };
        let (width, time) = (self.width(), |millisecond: u64| {
            date(Timestamp::from_nanos(millisecond.saturating_mul(1_000_000)))
        });
        html! {
            p.note { "A bar is " (duration(std::time::Duration::from_millis(width))) ". The highest is " (DecimalBytes(peak)) ", or " (format!("{:.3}", peak as f64 * 0.008 / width as f64)) " Mbit/s." }
            svg role="img" aria-label="Bytes over time" viewBox=(format!("0 0 {} 100", (end - start) / width)) preserveAspectRatio="none" {
                @for (&at, &bytes) in &self.bytes {
                    @let height = (100.0 * bytes as f64 / peak.max(1) as f64).max(0.8);
                    rect x=((at - start) / width) y=(format!("{:.1}", 100.0 - height)) width="0.9" height=(format!("{height:.1}")) {
                        title { (time(at)) ": " (DecimalBytes(bytes)) }
                    }
                }
            }
            p.axis { span { (time(start)) } span { (time(end)) " UTC" } }
        }
    }
}
