//! Taking figures, and marking those that could not be taken.

use std::time::{Duration, Instant};

use anyhow::Result;

/// The shortest time that `work` takes in three runs, or in as many as start within a second.
pub fn best_seconds(mut work: impl FnMut() -> Result<()>) -> Result<f64> {
    let first = Instant::now();
    let mut best = f64::INFINITY;
    for _ in (0..3).take_while(|_| first.elapsed() < Duration::from_secs(1)) {
        let start = Instant::now();
        work()?;
        best = best.min(start.elapsed().as_secs_f64());
    }
    Ok(best)
}

/// Why figures are missing from the tables.
#[derive(Default)]
pub struct Gaps(Vec<String>);

impl Gaps {
    /// A figure for a table, or in its place the number of the reason why there is none.
    pub fn cell(&mut self, figure: Result<f64>, decimals: usize) -> String {
        match figure {
            Ok(figure) => format!("{figure:.decimals$}"),
            Err(error) => self.mark(&error),
        }
    }

    pub fn mark(&mut self, error: &anyhow::Error) -> String {
        let reason = format!("{error:#}");
        if !self.0.contains(&reason) {
            self.0.push(reason.clone());
        }
        format!("[{}]", 1 + self.0.iter().take_while(|known| **known != reason).count())
    }

    pub fn print(&self) {
        for (number, reason) in (1..).zip(&self.0) {
            println!("[{number}] Not measured: {reason}");
        }
    }
}
