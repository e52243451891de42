//! `profile`, `man` and `completions`.

use flowmill_traffic::{Capture, workload};

use crate::support::{SAMPLE, complaint, flowmill};

fn printed(verb: &str, arguments: &[&str]) -> String {
    let output = flowmill(".", verb, arguments).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn a_profile_has_every_stage_a_measured_run_and_advice() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, workload::chatty(200).pcap()).unwrap();
    let text = printed("profile", &[file.path().to_str().unwrap(), "--packets", "2000", "--pipelines", "3"]);
    let row = |start: &str| {
        text.lines()
            .find(|line| line.trim_start().starts_with(start))
            .unwrap_or_else(|| panic!("{start} in {text}"))
    };
    for stage in ["read", "decode", "dispatch", "flow", "identify", "parse", "match", "output"] {
        assert!(row(stage).split_whitespace().nth(1).unwrap().parse::<u64>().is_ok(), "{text}");
    }
    assert!(
        text.starts_with("2,000 packets")
            && row("3  ").contains("predicted")
            && row("Advice").contains("--pipelines")
    );
    assert!(row("Bottleneck: ").len() > 12);
}

#[test]
fn what_cannot_be_run_many_times_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("empty"), Capture::of([]).pcap()).unwrap();
    for (arguments, status, reason) in [
        (&["-"][..], 2, "cannot be pipes"),
        (&[SAMPLE, "--dump", "x"], 2, "only output"),
        (&["empty"], 1, "empty: has no packets"),
    ] {
        let output = flowmill(&folder, "profile", arguments).output().unwrap();
        assert!(output.status.code() == Some(status) && complaint(&output).contains(reason), "{output:?}");
    }
}

#[test]
fn the_manual_and_the_completions_know_every_command() {
    let page = printed("man", &[]);
    assert!(
        [".SH FLOWMILL ANALYZE", ".SH FLOWMILL RULES CHECK", r"\-\-nfqueue"]
            .iter()
            .all(|part| page.contains(part)),
        "{page}"
    );
    assert!(
        ["bash", "zsh", "fish"].iter().all(|shell| printed("completions", &[shell]).contains("save-bodies"))
    );
}
