//! `analyze` and `rules check`.

use std::process::Command;

use crate::support::{RECORDINGS, SAMPLE, analyze, complaint, lines};

#[test]
fn the_sample_gives_a_summary_events_and_counters() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("patterns"), "# secrets\npassword=\n").unwrap();
    let arguments = [SAMPLE, "-o", "-", "--events", "HTTP,match", "--stats", "stats", "--match", "patterns"];
    let output = analyze(&folder, &arguments).output().unwrap();
    assert!(output.status.success() && complaint(&output).contains("fix 8"), "{output:?}");
    let events = lines(&output.stdout);
    assert_eq!(events.iter().filter(|event| event["event_type"] == "http").count(), 3);
    assert_eq!(events.iter().filter(|event| event["match"]["pattern"] == 2).count(), 1);
    assert_eq!(events.len(), 4);
    let stats = lines(&std::fs::read(folder.path().join("stats")).unwrap()).remove(0);
    assert_eq!((&stats["transactions"]["fix"], &stats["protocols"]["http"]), (&8.into(), &2.into()));
}

#[test]
fn each_fault_is_one_line_that_names_the_file() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("empty"), "").unwrap();
    std::fs::write(folder.path().join("text"), "fine\n(unclosed, and long enough for a header\n").unwrap();
    std::fs::copy(SAMPLE, folder.path().join("copy")).unwrap();
    for (arguments, expected) in [
        (&["missing"][..], "missing: "),
        (&["empty"], "empty: is empty"),
        (&["text"], "text: is not a pcap or pcapng capture"),
        (&["-"], "standard input: is empty"),
        (&[SAMPLE, "--match", "text"], "text:2: unclosed group"),
        (&[SAMPLE, "--output", "copy"], "copy: is a capture, so it is not overwritten"),
        (&[SAMPLE, "--output", "missing/events"], "missing/events: "),
    ] {
        let output = analyze(&folder, arguments).output().unwrap();
        let text = complaint(&output);
        assert!(text.starts_with(&format!("flowmill: {expected}")), "{text}");
        assert_eq!((output.status.code(), text.lines().count()), (Some(1), 1), "{text}");
    }
}

#[test]
fn a_wrong_command_line_gives_status_2() {
    for arguments in [&[][..], &[SAMPLE, "--pipelines", "0"], &[SAMPLE, "--events", "htp"]] {
        assert_eq!(analyze(".", arguments).output().unwrap().status.code(), Some(2));
    }
}

#[test]
fn a_filter_may_name_a_patterns_protocol_and_a_wrong_one_is_pointed_at() {
    let patterns = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/patterns");
    let output =
        analyze(".", &[SAMPLE, "--patterns", patterns, "--filter", "graphite", "-o", "-"]).output().unwrap();
    assert!(matches!(&lines(&output.stdout)[..], [flow] if flow["app_proto"] == "graphite"), "{output:?}");
    let output = analyze(".", &[SAMPLE, "--filter", "port 80 and http.status = ok"]).output().unwrap();
    let expected =
        "flowmill: filter, column 27: expected a number, not `ok`\n  port 80 and http.status = ok\n";
    assert_eq!((output.status.code(), complaint(&output)), (Some(2), format!("{expected}{:>29}\n", "^")));
}

const RULES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/rules/sample.rules");
const ODD_RULE: &str =
    "# ours\nalert ip $HOME_NET any -> any any (sid:1;)\nalert ip any any -> any any (lua:x; sid:2;)\n";

#[test]
fn rules_give_alerts_and_say_what_they_skip() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("odd.rules"), ODD_RULE).unwrap();
    let run = |more: &[&str]| {
        analyze(&folder, &[SAMPLE, "--rules", RULES, "--rules", "odd.rules"]).args(more).output().unwrap()
    };
    let output = run(&["-o", "-", "--events", "alert", "--stats", "stats", "--var", "HOME_NET=192.0.2.30"]);
    assert!(output.status.success() && complaint(&output).contains("skipped odd.rules:3: lua"), "{output:?}");
    let mut sids: Vec<u64> =
        lines(&output.stdout).iter().map(|event| event["alert"]["signature_id"].as_u64().unwrap()).collect();
    sids.sort();
    assert_eq!(sids, [1, 1_000_001, 1_000_002, 1_000_003]);
    let stats = lines(&std::fs::read(folder.path().join("stats")).unwrap()).remove(0);
    assert_eq!([&stats["alerts"], &stats["rules"]["loaded"], &stats["rules"]["skipped"]], [4, 4, 1]);
    assert!(!String::from_utf8(run(&["-o", "-", "--events", "flow"]).stdout).unwrap().contains("signature"));
    assert_eq!(
        [&["--strict"][..], &["--var", "HOME_NET=home"]].map(|more| run(more).status.code()),
        [Some(1), Some(2)]
    );
}

#[test]
fn rules_check_lists_and_counts_what_it_skips() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("odd.rules"), ODD_RULE).unwrap();
    let check = |arguments: &[&str]| {
        Command::new(env!("CARGO_BIN_EXE_flowmill"))
            .current_dir(&folder)
            .args(["rules", "check"])
            .args(arguments)
            .output()
            .unwrap()
    };
    let output = check(&["odd.rules"]);
    assert_eq!(
        (output.status.code(), str::from_utf8(&output.stdout).unwrap()),
        (
            Some(0),
            "odd.rules:3: lua: this keyword is not supported\n1 rule loaded, 1 skipped\n      1  lua\n"
        )
    );
    assert_eq!(
        [&[RULES, "--strict"][..], &["odd.rules", "--strict"], &["absent.rules"]].map(|arguments| check(
            arguments
        )
        .status
        .code()),
        [0, 1, 1].map(Some)
    );
}

#[test]
fn tls_is_decrypted_with_a_key_log_or_the_secrets_in_a_capture() {
    let folder = tempfile::tempdir().unwrap();
    let [capture, keys] = ["pcap", "keys"].map(|extension| format!("{RECORDINGS}/https.{extension}"));
    let requests = |arguments: &[&str]| {
        let output = analyze(&folder, arguments).args(["-o", "-", "--events", "http"]).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        lines(&output.stdout).len()
    };
    assert_eq!((requests(&[&capture]), requests(&[&capture, "--tls-keys", &keys])), (0, 5));

    // The secrets follow the packets that need them.
    requests(&[&capture, "--dump", "both.pcapng"]);
    let mut log = std::fs::read(&keys).unwrap();
    let log_len = log.len() as u32;
    log.resize(log.len().next_multiple_of(4), 0);
    let len = log.len() as u32 + 20;
    let block =
        [[10, len, 0x544C_534B, log_len].map(u32::to_le_bytes).concat(), log, len.to_le_bytes().into()];
    let path = folder.path().join("both.pcapng");
    std::fs::write(&path, [std::fs::read(&path).unwrap(), block.concat()].concat()).unwrap();
    assert_eq!(requests(&["both.pcapng"]), 5);
    let warns = |name: &str| {
        let output = analyze(&folder, &[name]).stdin(std::fs::File::open(&path).unwrap()).output().unwrap();
        String::from_utf8(output.stderr).unwrap().contains("its TLS secrets were not used")
    };
    assert_eq!([warns("both.pcapng"), warns("-")], [false, true]);

    let refused = analyze(&folder, &[&capture, "--tls-keys", &capture]).output().unwrap();
    assert!(complaint(&refused).contains("https.pcap: is not a key log") && !refused.status.success());
}
