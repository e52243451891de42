//! Abuse under a memory cap, while ordinary connections go on. `cargo xtask soak` runs it.
//!
//! Each scenario has a process of its own, so that its peak memory can be read. Further words choose some.

mod abuse;
mod link;

use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use link::Link;

/// Its name, its budget of resident memory in MB, the counter that it must move, and what it sends.
type Scenario = (&'static str, u64, &'static str, fn(&mut Link));

const SCENARIOS: [Scenario; 12] = [
    ("half-open", 1700, "flow.evicted", abuse::half_open),
    ("holes", 250, "tcp.reorder_limit", abuse::holes),
    ("fragments", 100, "fragment_limit", abuse::fragments),
    ("endless-header", 50, "http.head_too_long", abuse::endless_header),
    ("many-headers", 300, "parser.memory_limit", abuse::many_headers),
    ("bombs", 250, "http.decoded_too_large", abuse::bombs),
    ("open-bombs", 300, "parser.memory_limit", abuse::open_bombs),
    ("unanswered", 150, "", abuse::unanswered),
    ("unfinished-files", 600, "parser.memory_limit", abuse::unfinished_files),
    ("collisions", 500, "", abuse::collisions),
    ("clock", 150, "flow.evicted", abuse::clock),
    ("million", 400, "", abuse::million),
];
/// The cap is on address space, of which tables reserve more than they use.
const CAP_KIB: u64 = 3 << 20;
const HANG: Duration = Duration::from_secs(300);

fn peak_megabytes() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").expect("the soak test needs Linux");
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<u64>().unwrap() * 1024 / 1_000_000
}

fn run((name, budget, counter, send): Scenario) {
    std::thread::spawn(move || {
        std::thread::sleep(HANG);
        eprintln!("{name} hangs");
        std::process::abort();
    });
    let (mut link, start) = (Link::new(name), Instant::now());
    send(&mut link);
    let (report, parsed, sent) = link.finish();
    let (peak, count) = (peak_megabytes(), report.counters.get(counter) + report.skipped.get(counter));
    let (packets, seconds) = (report.packets, start.elapsed().as_secs_f64());
    let counted = if counter.is_empty() { String::new() } else { format!(", {counter} {count}") };
    println!(
        "{name}: {packets} packets in {seconds:.1} s, {peak} of {budget} MB, {parsed} of {sent} ordinary exchanges{counted}"
    );
    assert!(peak <= budget && parsed == sent && (counter.is_empty() || count > 0), "{report:?}");
}

fn main() -> ExitCode {
    let words: Vec<String> = std::env::args().skip(1).collect();
    let (chosen, mut status) = (|name: &str| words.iter().any(|word| word == name), ExitCode::SUCCESS);
    for scenario in SCENARIOS.into_iter().filter(|scenario| words.is_empty() || chosen(scenario.0)) {
        let script = format!("ulimit -v {CAP_KIB} && exec \"$0\" --capped {}", scenario.0);
        if chosen("--capped") {
            run(scenario);
        } else if !Command::new("sh")
            .args(["-c", &script])
            .arg(std::env::current_exe().unwrap())
            .status()
            .unwrap()
            .success()
        {
            status = ExitCode::FAILURE;
        }
    }
    status
}
