//! The file of options, and the options that need no wire to be tried.

use std::process::{Command, Output};

use serde_json::Value;

use crate::support::{SAMPLE, analyze, complaint, lines};

/// Runs the command in a folder that has `sample` and these files.
fn flowmill(files: &[(&str, &str)], arguments: &str) -> (Output, tempfile::TempDir) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::copy(SAMPLE, folder.path().join("sample")).unwrap();
    files.iter().for_each(|(name, text)| std::fs::write(folder.path().join(name), text).unwrap());
    let output =
        Command::new(env!("CARGO_BIN_EXE_flowmill")).current_dir(&folder).args(arguments.split(' ')).output();
    (output.unwrap(), folder)
}

fn printed(files: &[(&str, &str)], arguments: &str) -> String {
    let (output, _) = flowmill(files, arguments);
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn assert_refused(files: &[(&str, &str)], arguments: &str, status: i32, expected: &str) {
    let (output, _) = flowmill(files, arguments);
    let text = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.code() == Some(status) && text.contains(expected), "{:?}: {text}", output.status);
}

#[test]
fn a_file_stands_for_options_and_the_command_line_outweighs_it() {
    let settings = "\u{FEFF}# all of it\r\ncaptures = ['sample']\r\nOutput = '-'\r\nevents = ['alert', 'http']\r\n\
        no_pin = true\r\nstrict = false\r\npipelines = 2\r\nrules = 'rules'\r\n[var]\r\nWEB = 80\r\n";
    let files = [("settings", settings), ("rules", "alert tcp any any -> any $WEB (sid:1;)")];
    let expected = printed(&files, "analyze sample -o - --events alert,http --rules rules --var WEB=80");
    assert!(expected.contains("signature_id") && expected.contains("hostname"));
    assert_eq!(printed(&files, "analyze --config settings"), expected);
    assert_eq!(
        printed(&files, "analyze --events fix --config settings sample"),
        printed(&[], "analyze sample -o - --events fix")
    );
}

#[test]
fn a_fault_in_it_names_the_file_and_the_key() {
    for (text, expected) in [
        ("\npipelines = ", "settings: line 2: "),
        ("pipeline = 2", "settings: `pipeline` is no option of `flowmill analyze`"),
        ("nfqueue = 2", "`nfqueue` is no option"),
        ("pipelines = 0", "settings: `pipelines`: invalid value '0'"),
        (
            "pipelines = [1, 2]",
            "settings: `pipelines`: the argument '--pipelines <N>' cannot be used multiple times",
        ),
        ("no-pin = 'yes'", "settings: `no-pin`: it must be true or false"),
        ("no-pin = true\nno_pin = false", "settings: `no-pin` is set twice"),
    ] {
        assert_refused(&[("settings", text)], "analyze sample --config settings", 1, expected);
    }
    assert_refused(&[], "analyze sample --config missing", 1, "flowmill: missing: ");
}

#[test]
fn the_example_file_is_read_as_far_as_its_paths() {
    let settings = include_str!("../../../../examples/systemd/flowmill.toml")
        .replace("metrics = 9464", "")
        .replace("/etc/", "");
    assert_refused(
        &[("settings", &settings)],
        "inline --config settings",
        1,
        "flowmill: flowmill/firewall.rules: ",
    );
}

#[test]
fn options_that_contradict_each_other_are_a_wrong_command_line() {
    for (arguments, expected) in [
        ("analyze sample --shard 0/3", "counted from 1"),
        ("analyze sample --dump out --dump-flows htp", "filter, column 1"),
        ("analyze sample --firewall rules --filter tcp", "cannot be used with"),
        ("live none --symmetric", "--symmetric needs the xdp driver"),
        ("live none --timeout udp=5", "`udp` is not valid"),
        ("live none --driver xdp --bpf tcp", "--bpf needs the pcap driver"),
        ("inline none", "2 values required"),
        ("inline none other --mark http=1", "cannot be used with"),
        ("inline none other --dscp http=64", "from 0 to 63"),
        ("inline none other --map-address 10.0.0.0/8=::1", "not of the same size"),
        (
            "inline none other --fail-open flows --fail-closed FLOWS",
            "`flows` cannot fail both open and closed",
        ),
        ("inline none other --fail-open all --cipher-key key", "would pass in the clear"),
    ] {
        assert_refused(&[], arguments, 2, expected);
    }
    assert_refused(
        &[("key", "secret")],
        "inline none other --cipher-key key",
        1,
        "key: a key is 64 hexadecimal digits",
    );
}

#[test]
fn a_firewall_is_tried_on_a_capture() {
    let stats: Value = serde_json::from_str(&printed(
        &[("rules", "drop port 2003")],
        "analyze sample --firewall rules --stats -",
    ))
    .unwrap();
    assert_eq!(
        (stats["would_drop"].to_string(), stats["dropped"].to_string()),
        (r#"{"firewall":8}"#.into(), "{}".into())
    );
    assert_refused(
        &[("rules", "\ndrop app htp")],
        "analyze sample --firewall rules",
        1,
        "rules:2: `htp` is no protocol",
    );
}

#[test]
fn a_dump_is_a_capture_of_the_chosen_flows() {
    let (_, folder) = flowmill(&[], "analyze sample --dump chosen --dump-flows fix");
    let events = |arguments: &str| printed(&[], &format!("analyze {arguments} -o - --events flow"));
    let (dumped, whole) =
        (events(folder.path().join("chosen").to_str().unwrap()), events("sample --filter fix"));
    assert_eq!(dumped.split_once("event_type").unwrap().1, whole.split_once("event_type").unwrap().1);
}

#[test]
fn a_variable_on_the_command_line_joins_those_of_the_file_and_an_unknown_one_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let rules = "alert tcp $HOME_NET any -> any any (sid:1;)\nalert tcp any any -> any $OWN_PORTS (sid:2;)";
    std::fs::write(folder.path().join("rules"), rules).unwrap();
    std::fs::write(folder.path().join("settings"), r#"var = { HOME_NET = "192.0.2.20", OWN_PORTS = 1 }"#)
        .unwrap();
    let arguments =
        "--rules rules --config settings --var own_ports=80 --var HOMENET=any -o - --events alert";
    let output = analyze(&folder, &[SAMPLE]).args(arguments.split(' ')).output().unwrap();
    let alerts = lines(&output.stdout);
    assert_eq!(alerts.iter().map(|event| &event["alert"]["signature_id"]).collect::<Vec<_>>(), [2, 1]);
    assert_eq!(complaint(&output).matches("has no effect").count(), 1);
    assert!(complaint(&output).contains("warning: the variable HOMENET has no effect"));
}
