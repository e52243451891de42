//! Ending a run on SIGINT and SIGTERM.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use std::{io, thread};

use signal_hook::consts::{SIGINT, SIGTERM};

/// Signals this close together are one request: `timeout` signals its child, and then the child's group.
const ECHO: Duration = Duration::from_secs(1);

/// The first signal sets the flag, to ask for a clean finish. One that comes a while later ends the process.
pub fn stop_flag() -> io::Result<Arc<AtomicBool>> {
    let [stop, is_overdue]: [Arc<AtomicBool>; 2] = Default::default();
    // A file that reaches `ulimit -f` is then a failed write, like any other.
    #[cfg(unix)]
    signal_hook::flag::register(signal_hook::consts::SIGXFSZ, Arc::default())?;
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, stop.clone())?;
        signal_hook::flag::register_conditional_default(signal, is_overdue.clone())?;
    }
    let is_asked = stop.clone();
    thread::Builder::new().name("flowmill-stop".into()).spawn(move || {
        while !is_asked.load(Relaxed) {
            thread::sleep(ECHO / 10);
        }
        thread::sleep(ECHO);
        is_overdue.store(true, Relaxed);
    })?;
    Ok(stop)
}
