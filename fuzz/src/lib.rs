//! What each fuzz target does with its input, and the inputs that it starts from.
#![forbid(unsafe_code)]

mod conversation;
mod languages;
mod packets;
mod seeds;

use std::io::{self, Write};
use std::sync::LazyLock;

use flowmill::modules::EveLog;
use flowmill::rules::{Ids, Rules};
use flowmill::tls::TlsKeys;
use flowmill::{Builder, Engine, FileHash, Report, Timestamp};
use flowmill_traffic::Frame;

pub use seeds::seeds;

/// The targets that take a conversation, each with the port that it is sent to.
const PROTOCOLS: [(&str, u16); 28] = [
    ("http", 80),
    ("http2", 80),
    ("dns", 53),
    ("tls", 443),
    ("quic", 443),
    ("ssh", 22),
    ("smtp", 25),
    ("ftp", 21),
    ("fix", 9878),
    ("dhcp", 67),
    ("krb5", 88),
    ("smb", 445),
    ("dcerpc", 135),
    ("ldap", 389),
    ("rdp", 3389),
    ("pop3", 110),
    ("mqtt", 1883),
    ("websocket", 8080),
    ("sip", 5060),
    ("pgsql", 5432),
    ("rfb", 5900),
    ("nfs", 2049),
    ("tftp", 69),
    ("snmp", 161),
    ("ike", 500),
    ("modbus", 502),
    ("dnp3", 20000),
    ("enip", 44818),
];

/// Runs a target, and returns how much it made of the input, such as a number of messages.
///
/// # Panics
/// If flowmill does, or gives a result that cannot be right.
pub fn run(target: &str, input: &[u8]) -> u64 {
    let text = || String::from_utf8_lossy(input);
    match (target, input) {
        ("capture", _) => packets::capture(input),
        ("decode", _) => packets::decode(input),
        ("reassembly", _) => packets::reassembly(input),
        ("identify", [high, low, rest @ ..]) => conversation::run(u16::from_be_bytes([*high, *low]), rest)[1],
        ("identify", _) => 0,
        // The input is tried both as a key log and as a session of those whose keys are known.
        ("tls_keys", _) => {
            TlsKeys::new().add(input);
            conversation::run_decrypting(input)
        }
        ("rules", _) => languages::rules(&text()),
        ("tuning", [kind, rest @ ..]) => languages::tuning(*kind, rest),
        ("tuning", _) => 0,
        ("patterns", _) => languages::patterns(&text()),
        ("lexer", _) => languages::lexer(&text()),
        ("filter", _) => languages::filter(&text()),
        ("firewall", _) => languages::firewall(&text()),
        _ => {
            let port = PROTOCOLS.iter().find(|protocol| protocol.0 == target).expect("a target").1;
            conversation::run(port, input)[0]
        }
    }
}

/// The parts of an input lie between these, so that a mutation of one leaves the others whole.
const MARK: &[u8; 3] = b"\xF5\xFA\xF5";

fn parts(input: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut rest = Some(input);
    std::iter::from_fn(move || {
        let bytes = rest?;
        let end = bytes.windows(MARK.len()).position(|window| window == MARK);
        rest = end.map(|end| &bytes[end + MARK.len()..]);
        Some(&bytes[..end.unwrap_or(bytes.len())])
    })
}

/// An output that takes only whole lines of JSON.
struct JsonLines;

impl Write for JsonLines {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        for line in bytes.split_inclusive(|&byte| byte == b'\n') {
            serde_json::from_slice::<serde_json::Value>(line).expect("a line of JSON");
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn logging() -> Builder {
    Engine::builder()
        .limits(|limits| limits.flows = 64)
        .module(|_| EveLog::new().file_hash(FileHash::Md5))
        .output(JsonLines)
}

/// The same with rules that read every kind of buffer, and flows that end within two seconds.
fn inspecting() -> Builder {
    static RULES: LazyLock<Rules> = LazyLock::new(|| {
        Rules::loader().text(include_str!("../buffers.rules")).strict(true).load().expect("rules")
    });
    logging().module(|_| Ids::new(&RULES)).limits(|limits| {
        (limits.tcp_timeout, limits.datagram_timeout, limits.transient_timeout, limits.linger) =
            Default::default();
    })
}

fn feed(builder: Builder, frames: impl IntoIterator<Item = Frame>) -> Option<Report> {
    let mut pipeline = builder.into_pipeline().ok()?;
    frames.into_iter().for_each(|mut frame| _ = pipeline.feed(Timestamp::from_secs(1), &mut frame));
    Some(pipeline.finish().expect("no failure"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_target_has_seeds_that_reach_its_code() {
        let seeds = super::seeds(&[]).unwrap();
        for file in std::fs::read_dir("fuzz_targets").unwrap() {
            let path = file.unwrap().path();
            let target = path.file_stem().unwrap().to_str().unwrap();
            let own = seeds.iter().filter(|seed| seed.0 == target);
            assert!(own.map(|seed| super::run(target, &seed.1)).sum::<u64>() > 0, "{target}");
        }
    }
}
