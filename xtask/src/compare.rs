//! Comparing flowmill's events with those of an installed Suricata, field by field.
//!
//! Two events are taken for the same one if they have the same type, community id and signature, and the same place
//! among those that do.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::net::Ipv6Addr;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use walkdir::WalkDir;
use xshell::{Shell, cmd};

/// The types that both programs write.
const TYPES: [&str; 8] = ["alert", "dns", "flow", "ftp", "http", "quic", "ssh", "tls"];
/// These show each program's insides.
const OWN_FIELDS: [&str; 5] = ["timestamp", "flow_id", "pcap_cnt", "tx_id", "pkt_src"];
const SETTINGS: &str = r#"%YAML 1.1
---
vars:
  address-groups:
    HOME_NET: "[192.168.0.0/16,10.0.0.0/8,172.16.0.0/12]"
    EXTERNAL_NET: any
    HTTP_SERVERS: "$HOME_NET"
    SMTP_SERVERS: "$HOME_NET"
    SQL_SERVERS: "$HOME_NET"
    DNS_SERVERS: "$HOME_NET"
    TELNET_SERVERS: "$HOME_NET"
    AIM_SERVERS: any
  port-groups:
    HTTP_PORTS: "80"
    SHELLCODE_PORTS: "!80"
    ORACLE_PORTS: 1521
    SSH_PORTS: 22
# With several threads, the packet that crosses a threshold changes from run to run.
runmode: single
stream: {midstream: true, async-oneside: true, checksum-validation: false}
app-layer: {protocols: {tls: {enabled: yes, ja3-fingerprints: yes, ja4-fingerprints: yes}, ssh: {enabled: yes, hassh: yes}}}
outputs:
  - eve-log:
      enabled: yes
      filename: eve.json
      community-id: true
      types:
        - alert
        - dns
        - flow
        - ftp
        - quic
        - ssh
        - http: {extended: yes}
        - tls: {extended: yes}
"#;

/// By type, community id and signature.
type Events = BTreeMap<(String, String, u64), Vec<Value>>;
/// By an event's type or a field's path, how often it was the same, differed, and was only ours or only theirs.
type Tally = BTreeMap<String, [u64; 4]>;

fn events(log: &str) -> Events {
    let mut events = Events::new();
    for event in log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok()) {
        let text = |name: &str| event[name].as_str().unwrap_or_default().to_owned();
        let key =
            (text("event_type"), text("community_id"), event["alert"]["signature_id"].as_u64().unwrap_or(0));
        if TYPES.contains(&&*key.0) {
            events.entry(key).or_default().push(event);
        }
    }
    events
}

/// Suricata writes an IPv6 address in full, so addresses are compared by their values.
fn is_same(ours: &Value, theirs: &Value) -> bool {
    let address = |value: &Value| value.as_str()?.parse::<Ipv6Addr>().ok();
    match (ours, theirs) {
        (Value::Array(ours), Value::Array(theirs)) => {
            ours.len() == theirs.len() && ours.iter().zip(theirs).all(|(ours, theirs)| is_same(ours, theirs))
        }
        (Value::Object(our_fields), Value::Object(their_fields)) => {
            our_fields.len() == their_fields.len()
                && our_fields.iter().all(|(name, own)| is_same(own, &theirs[name]))
        }
        _ => ours == theirs || address(ours).is_some_and(|own| Some(own) == address(theirs)),
    }
}

fn compare(path: &str, ours: &Value, theirs: &Value, tally: &mut Tally) {
    let column: usize = match (ours, theirs) {
        (Value::Object(our_fields), Value::Object(their_fields)) => {
            let only_theirs = their_fields.keys().filter(|name| !our_fields.contains_key(*name));
            for name in
                our_fields.keys().chain(only_theirs).filter(|name| !OWN_FIELDS.contains(&name.as_str()))
            {
                compare(&format!("{path}.{name}"), &ours[name], &theirs[name], tally);
            }
            return;
        }
        _ if is_same(ours, theirs) => 0,
        (_, Value::Null) => 2,
        (Value::Null, _) => 3,
        _ => 1,
    };
    tally.entry(path.into()).or_default()[column] += 1;
}

fn add(mut ours: Events, theirs: Events, tally: &mut Tally) {
    for key in theirs.keys() {
        ours.entry(key.clone()).or_default();
    }
    for (key, own) in &ours {
        let other: &[Value] = theirs.get(key).map_or(&[], Vec::as_slice);
        own.iter().zip(other).for_each(|(ours, theirs)| compare(&format!("{} ", key.0), ours, theirs, tally));
        let paired = own.len().min(other.len());
        let counts = tally.entry(key.0.clone()).or_default();
        for (column, count) in [(0, paired), (2, own.len() - paired), (3, other.len() - paired)] {
            counts[column] += count as u64;
        }
    }
}

fn is_capture(path: &Path) -> bool {
    path.extension().is_some_and(|ending| {
        ["pcap", "pcapng", "cap"].iter().any(|known| ending.eq_ignore_ascii_case(known))
    })
}

pub fn run(shell: &Shell, words: &[String]) -> Result<()> {
    let [folder, rules] = words else { bail!("usage: cargo xtask compare FOLDER RULES") };
    let folder = std::path::absolute(folder)?;
    let rules = std::path::absolute(rules)?;
    let files = WalkDir::new(folder).sort_by_file_name().into_iter().map(|entry| Ok(entry?.into_path()));
    let captures: Vec<PathBuf> =
        files.collect::<Result<Vec<PathBuf>>>()?.into_iter().filter(|path| is_capture(path)).collect();
    cmd!(shell, "cargo build --release -p flowmill-cli").run()?;
    let scratch = shell.create_temp_dir()?;
    let place = scratch.path();
    let settings = place.join("suricata.yaml");
    // Without the classes, Suricata gives no alert a category.
    let classes = json!(rules.with_file_name("classification.config"));
    shell.write_file(&settings, format!("{SETTINGS}classification-file: {classes}\n"))?;

    // Through its socket, Suricata loads the rules once. It forgets its flows after each capture, but not its thresholds.
    let socket = place.join("socket");
    let mut suricata = std::process::Command::from(cmd!(
        shell,
        "suricata -c {settings} -S {rules} -l {place} -k none --unix-socket={socket}"
    ))
    .env("TZ", "UTC")
    .stdout(std::process::Stdio::null())
    .stderr(std::process::Stdio::null())
    .spawn()?;
    let result = tally(shell, &captures, (&rules, &settings), &socket);
    suricata.kill()?;
    suricata.wait()?;
    println!("{:>8} {:>8} {:>8} {:>8}  in {} captures", "same", "differs", "ours", "theirs", captures.len());
    for (path, [same, differs, ours, theirs]) in result? {
        if differs + ours + theirs > 0 || TYPES.contains(&&*path) {
            println!("{same:>8} {differs:>8} {ours:>8} {theirs:>8}  {path}");
        }
    }
    Ok(())
}

/// Runs both programs on each capture. Suricata listens on `socket` once it has loaded its rules.
fn tally(
    shell: &Shell,
    captures: &[PathBuf],
    (rules, settings): (&Path, &Path),
    socket: &Path,
) -> Result<Tally> {
    wait_until(|| Ok(UnixStream::connect(socket).is_ok()))?;
    let mut stream = UnixStream::connect(socket)?;
    let mut answers = BufReader::new(stream.try_clone()?).lines();
    let mut ask = |question: Value| -> Result<Value> {
        stream.write_all(format!("{question}\n").as_bytes())?;
        let answer: Value = serde_json::from_str(&answers.next().context("Suricata has ended")??)?;
        ensure!(answer["return"] == "OK", "Suricata answers {answer}");
        Ok(answer["message"].clone())
    };
    ask(json!({ "version": "0.2" }))?;
    let logs = |index: usize| socket.with_file_name(index.to_string());
    let mut ours: Vec<Events> = Vec::new();
    for (index, capture) in captures.iter().enumerate() {
        shell.create_dir(logs(index))?;
        ask(
            json!({ "command": "pcap-file", "arguments": { "filename": capture, "output-dir": logs(index) } }),
        )?;
        let analyze = cmd!(
            shell,
            "target/release/flowmill analyze {capture} --rules {rules} --suricata-config {settings} -o -"
        );
        ours.push(events(&analyze.quiet().ignore_stderr().ignore_status().read()?));
    }
    let mut query = |command: &str| ask(json!({ "command": command }));
    wait_until(|| Ok(query("pcap-file-number")? == 0 && query("pcap-current")? == "None"))?;
    let mut tally = Tally::new();
    for (index, own) in ours.into_iter().enumerate() {
        let log = shell.read_binary_file(logs(index).join("eve.json")).unwrap_or_default();
        add(own, events(&String::from_utf8_lossy(&log)), &mut tally);
    }
    Ok(tally)
}

fn wait_until(mut is_ready: impl FnMut() -> Result<bool>) -> Result<()> {
    const MOST_SECONDS: u32 = 1800;
    for _ in 0..MOST_SECONDS {
        if is_ready()? {
            return Ok(());
        }
        std::thread::sleep(std::time::Duration::from_secs(1));
    }
    bail!("Suricata has not answered in {MOST_SECONDS} seconds")
}
