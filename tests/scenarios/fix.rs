//! FIX.

use std::process::Command;

use flowmill::testing::Conversation;
use flowmill_traffic::Sender::{self, Client, Server};
use flowmill_traffic::fix::message;
use flowmill_traffic::{Tcp, workload};
use proptest::prelude::*;
use serde_json::Value;

use crate::support::{Seen, has_tool, mangled, plain, scripted, seeded};

fn fields(message: &Value) -> Vec<String> {
    let field = |field: &Value| format!("{}={}", field["tag"], field["value"].as_str().unwrap());
    message["fields"].as_array().unwrap().iter().map(field).collect()
}

fn heartbeat(seq: u32) -> Vec<u8> {
    message("FIX.4.4", &format!("35=0|34={seq}|"))
}

pub fn conversation() -> Vec<(Sender, Vec<u8>)> {
    vec![
        (Client, message("FIXT.1.1", "35=B|49=ME|56=YOU|34=1|95=11|96=a|10=000|b=|1137=9|")),
        (Server, [heartbeat(1), heartbeat(2)].concat()),
        (Client, message("FIX.4.0", "35=V|34=2|146=2|55=A|55=B|20001=own|")),
    ]
}

#[test]
fn data_fields_may_hold_delimiters_and_groups_keep_their_order() {
    let seen = Seen::of(&scripted(80, &conversation()));
    let summary = seen.values("fix", &["/fix/version", "/fix/msg_type", "/fix/sender", "/fix/checksum_ok"]);
    assert_eq!(summary[0], "FIXT.1.1 B ME true");
    let messages = seen.messages("fix");
    assert_eq!(fields(&messages[0])[6..9], ["95=11", "96=a\x0110=000\x01b=", "1137=9"]);
    assert_eq!(fields(&messages[3])[4..8], ["146=2", "55=A", "55=B", "20001=own"]);
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn any_cutting_reordering_and_duplication_gives_the_same_messages(seed: u64) {
        let [expected, seen] = [plain(80, &conversation()), mangled(80, &conversation(), seed)].map(Seen::frames);
        prop_assert_eq!(seen.messages("fix"), expected.messages("fix"));
    }
}

#[test]
fn a_wrong_checksum_is_reported_with_its_message() {
    let mut damaged = heartbeat(1);
    damaged[18] ^= 1;
    let seen = Seen::of(&Conversation::tcp(9878).client(damaged).client(heartbeat(2)));
    assert_eq!(seen.values("fix", &["/fix/seq_num", "/fix/checksum_ok"]), ["1 false", "2 true"]);
}

#[test]
fn the_next_message_is_found_after_a_gap_a_wrong_length_and_a_late_start() {
    let mut tcp = Tcp::midstream(9878);
    tcp.client(&heartbeat(1)[9..]).client(heartbeat(2)).client(&heartbeat(3)[..20]).unseen(Client, 12);
    tcp.client(heartbeat(4)).client("8=FIX.4.4\x019=3\x0135=0\x0134=5\x0110=000\x01").client(heartbeat(6));
    let seen = Seen::tcp(&mut tcp);
    assert_eq!(seen.values("fix", &["/fix/seq_num"]), ["2", "4", "6"]);
    assert_eq!(seen.report.counters.get("fix.garbled"), 1);
}

#[test]
fn fields_agree_with_tshark() {
    if !has_tool("tshark") {
        return;
    }
    let (capture, file) = (workload::fix(8), tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&file, capture.pcap()).unwrap();
    let mut tshark = Command::new("tshark");
    let output =
        tshark.args(["-d", "tcp.port==9878,fix", "-O", "fix", "-r"]).arg(file.path()).output().unwrap();

    // A line reads `    Side (54): 1 (BUY)` or `    CheckSum (10): 123 [correct]`.
    let line = regex::Regex::new(r"(?m)^    \w+ \((\d+)\): (\S+)").unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    let theirs: Vec<String> =
        line.captures_iter(&text).map(|field| format!("{}={}", &field[1], &field[2])).collect();
    let messages = Seen::capture(&capture).messages("fix");
    assert_eq!(messages.len(), 1600);
    assert!(messages.iter().flat_map(fields).eq(theirs));
    assert_eq!(
        messages.iter().filter(|fix| fix["checksum_ok"] == true).count(),
        text.matches("[correct]").count()
    );
}
