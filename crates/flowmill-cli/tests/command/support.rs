//! Running the command.

use std::io::BufRead;
use std::path::Path;
use std::process::{Command, Output, Stdio};

use serde_json::Value;

pub const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/captures/sample.pcap");
pub const RECORDINGS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/captures");

pub fn flowmill(folder: impl AsRef<Path>, verb: &str, arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_flowmill"));
    command.current_dir(folder).arg(verb).args(arguments);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

pub fn analyze(folder: impl AsRef<Path>, arguments: &[&str]) -> Command {
    flowmill(folder, "analyze", arguments)
}

pub fn lines(text: &[u8]) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(&line.unwrap()).unwrap()).collect()
}

pub fn complaint(output: &Output) -> String {
    String::from_utf8(output.stderr.clone()).unwrap()
}
