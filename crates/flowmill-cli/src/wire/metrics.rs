//! The counters in Prometheus's text format, over HTTP.

use std::fmt::Write as _;
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::operator::Gauge;

/// So many clients are served at a time, each for so long and with a request of up to so many bytes.
const CLIENTS: usize = 4;
const PATIENCE: Duration = Duration::from_secs(2);
const MAX_REQUEST: usize = 16 << 10;

/// For each counter of `--stats`: its key, its metric, the label of its parts if it has any, and its help.
const METRICS: &[(&str, &str, &str, &str)] = &[
    ("packets", "packets_total", "", "Packets read"),
    ("bytes", "bytes_total", "", "Their lengths"),
    ("kernel_drops", "kernel_drops_total", "", "Packets that the kernel dropped before they could be read"),
    ("forwarded", "forwarded_total", "", "Packets sent on"),
    ("dropped", "dropped_total", "cause", "Packets dropped"),
    ("would_drop", "would_drop_total", "cause", "Packets that would be dropped, were this no dry run"),
    ("flows", "flows_total", "", "Flows seen"),
    ("open_flows", "open_flows", "", "Flows that have not ended"),
    ("stream_bytes", "stream_bytes_total", "", "TCP bytes delivered in order"),
    ("transactions", "transactions_total", "protocol", "Messages parsed"),
    ("protocols", "ended_flows_total", "protocol", "Flows with payload that have ended"),
    ("matches", "matches_total", "", "Matches of patterns"),
    ("alerts", "alerts_total", "", "Alerts, after thresholds"),
    ("rules", "rules", "state", "Rules"),
    ("skipped", "skipped_total", "reason", "Packets not inspected"),
    ("counters", "noted_total", "what", "Unusual things, and limits reached"),
];

/// Answers until the process ends.
pub fn serve(listener: TcpListener, gauge: Gauge) -> io::Result<()> {
    let shared = Arc::new((listener, gauge));
    for shared in std::iter::repeat_n(shared, CLIENTS) {
        thread::Builder::new().name("flowmill-metrics".into()).spawn(move || {
            for client in shared.0.incoming() {
                match client {
                    Ok(client) => _ = answer(client, &shared.1),
                    // There are no descriptors left.
                    Err(_) => thread::sleep(PATIENCE),
                }
            }
        })?;
    }
    Ok(())
}

fn answer(mut client: TcpStream, gauge: &Gauge) -> io::Result<()> {
    let (mut request, mut len, deadline) = ([0; MAX_REQUEST], 0, Instant::now() + PATIENCE);
    client.set_write_timeout(Some(PATIENCE))?;
    while !request[..len].ends_with(b"\n\r\n") && !request[..len].ends_with(b"\n\n") {
        client.set_read_timeout(Some(deadline.saturating_duration_since(Instant::now())))?;
        match client.read(&mut request[len..])? {
            0 => return Ok(()),
            count => len += count,
        }
    }
    let mut words = request[..len].split(|byte| b" ?".contains(byte));
    let (status, body) = match (words.next(), words.next()) {
        (Some(b"GET"), Some(b"/metrics")) => ("200 OK", render(&gauge.read().json())),
        _ => ("404 Not Found", "GET /metrics has the counters\n".into()),
    };
    let head = format!(
        "Content-Type: text/plain; version=0.0.4\r\nContent-Length: {}\r\nConnection: close",
        body.len()
    );
    client.write_all(format!("HTTP/1.1 {status}\r\n{head}\r\n\r\n{body}").as_bytes())
}

fn render(stats: &Value) -> String {
    let mut text = String::new();
    for &(key, name, label, help) in METRICS {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let _ = writeln!(text, "# HELP flowmill_{name} {help}\n# TYPE flowmill_{name} {kind}");
        let _ = match &stats[key] {
            Value::Object(parts) => parts.iter().try_for_each(|(part, count)| {
                let part = part.replace('\\', r"\\").replace('"', "\\\"");
                writeln!(text, "flowmill_{name}{{{label}=\"{part}\"}} {count}")
            }),
            count => writeln!(text, "flowmill_{name} {count}"),
        };
    }
    text
}
