//! Comparing two things on a machine whose speed drifts.

use std::time::Duration;

const PAIRS: usize = 101;

/// Runs the two in turn, and prints how many times as fast `ours` is: the median pair and the quartiles.
/// It does nothing if the command line has a filter that `name` lacks.
pub fn print_ratio(name: &str, mut ours: impl FnMut() -> Duration, mut theirs: impl FnMut() -> Duration) {
    if std::env::args().nth(1).is_some_and(|filter| !filter.starts_with('-') && !name.contains(&filter)) {
        return;
    }
    let mut ratios: Vec<f64> = (0..PAIRS).map(|_| theirs().div_duration_f64(ours())).collect();
    ratios.sort_by(f64::total_cmp);
    let [low, median, high] = [1, 2, 3].map(|quarter| ratios[PAIRS * quarter / 4]);
    println!("{name}: {median:.3} (quartiles {low:.3} to {high:.3})");
}
