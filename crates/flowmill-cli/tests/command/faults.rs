//! What goes wrong around a run. Each leaves whole lines, and a clear message or a clean finish.

use std::io::{BufRead, BufReader, Write};
use std::process::Command;

use flowmill_traffic::{Capture, Tcp, workload};

use crate::support::{SAMPLE, analyze, complaint, lines};

#[test]
fn a_closed_pipe_ends_the_run_quietly_with_its_other_outputs_written() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("big"), workload::chatty(2000).pcap()).unwrap();
    let mut child =
        analyze(&folder, &["big", "-o", "-", "--stats", "stats", "--report", "page"]).spawn().unwrap();
    drop(child.stdout.take());
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), complaint(&output)), (Some(0), String::new()));
    let stats = lines(&std::fs::read(folder.path().join("stats")).unwrap()).remove(0);
    assert!(stats["packets"].as_u64().unwrap() > 0 && stats["open_flows"] == 0, "{stats}");
    assert!(std::fs::read_to_string(folder.path().join("page")).unwrap().contains("stopped early"));
}

#[cfg(target_os = "linux")]
#[test]
fn memory_that_cannot_be_had_is_a_message() {
    let script = "ulimit -v 300000; exec \"$0\" analyze \"$1\" --max-flows 100000000";
    let output =
        Command::new("sh").args(["-c", script, env!("CARGO_BIN_EXE_flowmill"), SAMPLE]).output().unwrap();
    assert!(output.status.code() == Some(1) && complaint(&output).contains("memory"), "{output:?}");
}

#[cfg(unix)]
#[test]
fn a_signal_flushes_the_open_flows() {
    for signal in ["-INT", "-TERM"] {
        let mut child = analyze(".", &["-", "-o", "-"]).spawn().unwrap();
        let frames = Tcp::open(80).client("GET / HTTP/1.1\r\n\r\n").server("HTTP/1.1 204 OK\r\n\r\n").take();
        let (mut input, output) = (child.stdin.take().unwrap(), child.stdout.take().unwrap());
        input.write_all(&Capture::of(frames).pcap()).unwrap();
        let mut events = BufReader::new(output).lines().map(Result::unwrap);
        assert!(events.next().unwrap().contains(r#""status":204"#));
        Command::new("sh").args(["-c", &format!("kill {signal} {}", child.id())]).status().unwrap();
        assert!(events.next().unwrap().contains(r#""reason":"shutdown""#));
        assert!(child.wait().unwrap().success());
    }
}

/// A limit on the size of files fails a write part of the way through, as a full disk does.
#[cfg(unix)]
#[test]
fn a_full_disk_leaves_whole_lines() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("big"), workload::chatty(2000).pcap()).unwrap();
    // The report does not fit, so it leaves the file as the run before it did.
    for (options, name) in [("-o out", "out"), ("-o - >out", "standard output"), ("--report out", "out")] {
        let script = format!("ulimit -f 5; exec \"$0\" analyze big {options}");
        let output = Command::new("sh")
            .current_dir(&folder)
            .args(["-c", &script, env!("CARGO_BIN_EXE_flowmill")])
            .output()
            .unwrap();
        let (written, complaint) = (std::fs::read(folder.path().join("out")).unwrap(), complaint(&output));
        assert!(
            output.status.code() == Some(1)
                && complaint.contains(&format!("flowmill: {name}: File too large")),
            "{output:?}"
        );
        assert!(!lines(&written).is_empty() && written.ends_with(b"\n"));
    }
}

/// Not even root can make files in `/proc`.
#[cfg(target_os = "linux")]
#[test]
fn an_output_that_cannot_be_written_is_named() {
    let files = ["--output", "--stats", "--report", "--dump"]
        .map(|option| [(option, "/dev/full"), (option, "/proc/new")]);
    let folders =
        ["--save-streams", "--save-bodies"].map(|option| [(option, "/proc"), (option, "/proc/new")]);
    for &(option, path) in files.iter().chain(&folders).flatten() {
        let output = analyze(".", &[SAMPLE, option, path]).output().unwrap();
        let is_named = complaint(&output).lines().last().unwrap().starts_with(&format!("flowmill: {path}"));
        assert!(is_named && output.status.code() == Some(1), "{option}: {output:?}");
    }
}

#[test]
fn a_capture_that_is_still_being_written_gives_what_it_has() {
    let (folder, capture) = (tempfile::tempdir().unwrap(), workload::chatty(2000).pcap());
    let mut file = std::fs::File::create(folder.path().join("growing")).unwrap();
    file.write_all(&capture[..100_001]).unwrap();
    let output = analyze(&folder, &["growing", "-o", "-"]).output().unwrap();
    assert!(
        output.status.success() && complaint(&output).contains("warning: growing: ends inside a packet"),
        "{output:?}"
    );
    let (before, child) = (
        lines(&output.stdout).len(),
        analyze(&folder, &["growing", "-o", "-", "--pipelines", "3"]).spawn().unwrap(),
    );
    capture[100_001..].chunks(777).for_each(|piece| file.write_all(piece).unwrap());
    let output = child.wait_with_output().unwrap();
    assert!(
        output.status.success() && before > 0 && lines(&output.stdout).len() >= before,
        "{}",
        complaint(&output)
    );
}

#[cfg(unix)]
#[test]
fn a_signal_in_the_middle_of_a_file_writes_every_output() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("big"), workload::fix(400).pcap()).unwrap();
    let mut child =
        analyze(&folder, &["big", "-o", "-", "--stats", "stats", "--report", "page", "--pipelines", "2"])
            .spawn()
            .unwrap();
    // The run cannot end while nobody reads its events.
    let mut events = BufReader::new(child.stdout.take().unwrap());
    assert!(!events.fill_buf().unwrap().is_empty());
    Command::new("sh").args(["-c", &format!("kill -INT {}", child.id())]).status().unwrap();
    let events = lines(std::io::read_to_string(events).unwrap().as_bytes());
    let (output, stats) = (
        child.wait_with_output().unwrap(),
        lines(&std::fs::read(folder.path().join("stats")).unwrap()).remove(0),
    );
    assert!(output.status.success() && stats["packets"].as_u64().unwrap() < 400 * 206, "{output:?}");
    assert_eq!(stats["flows"], events.iter().filter(|event| event["event_type"] == "flow").count());
    assert!(std::fs::read_to_string(folder.path().join("page")).unwrap().contains("stopped by a signal"));
}

#[cfg(unix)]
#[test]
fn a_doubled_signal_is_one_request_and_a_later_one_ends_the_process() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("big"), workload::fix(400).pcap()).unwrap();
    for (pauses, code) in [("0.02", Some(0)), ("1 1 1 1", None)] {
        let mut child = analyze(&folder, &["big", "-o", "-"]).spawn().unwrap();
        // The run cannot end while nobody reads its events.
        let mut events = BufReader::new(child.stdout.take().unwrap());
        assert!(!events.fill_buf().unwrap().is_empty());
        let script = format!("kill $0; for pause in {pauses}; do sleep $pause; kill $0; done");
        Command::new("sh").args(["-c", &script, &child.id().to_string()]).status().unwrap();
        std::io::copy(&mut events, &mut std::io::sink()).unwrap();
        assert_eq!(child.wait().unwrap().code(), code, "after pauses of {pauses}");
    }
}
