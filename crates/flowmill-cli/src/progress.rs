//! The progress bar.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use flowmill::Progress;
use indicatif::{ProgressBar, ProgressStyle};

const REFRESH: Duration = Duration::from_millis(100);

/// Runs `work`, with a bar meanwhile.
pub fn show<T>(progress: &Progress, work: impl FnOnce() -> T) -> T {
    let (bar, template) = match progress.bytes_total() {
        Some(total) => {
            (ProgressBar::new(total), "{wide_bar} {bytes}/{total_bytes}  {bytes_per_sec}  {eta} left")
        }
        None => (ProgressBar::no_length(), "{spinner} {bytes}  {bytes_per_sec}"),
    };
    bar.set_style(ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar()));
    std::thread::scope(|scope| {
        let (_running, ended) = channel::<()>();
        scope.spawn(move || {
            while ended.recv_timeout(REFRESH) == Err(RecvTimeoutError::Timeout) {
                bar.set_position(progress.bytes_read());
            }
            bar.finish_and_clear();
        });
        work()
    })
}
