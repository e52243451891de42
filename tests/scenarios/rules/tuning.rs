//! The files that adjust rules.

use flowmill::rules::{Action, Ids, Rules};
use flowmill_traffic::Tcp;

use super::{as_saved, folder, run, run_folder, sent_by, sids, written};

const RULES: &str = r#"alert udp any any -> any any (msg:"first"; content:"a"; metadata:kind one; sid:1;)
alert udp $HOME_NET any -> any any (msg:"second"; content:"a"; sid:2;)
# alert udp any any -> any any (msg:"third"; content:"a"; sid:3;)
"#;

/// The alerts for two packets of one host and one of another, however the file is saved.
#[track_caller]
fn tuned(name: &str, text: &str) -> Vec<u64> {
    let [first, others @ ..] = as_saved(text).map(|text| {
        let frames = vec![sent_by(1, "a"), sent_by(1, "a"), sent_by(2, "ab")];
        sids(&run_folder(&folder(&[("own.rules", RULES), (name, &text)]), frames))
    });
    assert!(others.iter().all(|other| *other == first), "{first:?} {others:?}");
    first
}

#[test]
fn thresholds_and_suppressions() {
    let with = |text| tuned("threshold.config", text);
    assert_eq!(with("suppress gen_id 1, sig_id 1\n"), [2, 2, 2]);
    assert_eq!(with("suppress gen_id 0, sig_id 0, track by_src, ip [10.0.0.1,10.9.0.0/16]\n"), [1, 2]);
    assert_eq!(with("suppress gen_id 1, sig_id 2, track by_dst, ip $HOME_NET\n"), [1, 1, 1]);
    assert_eq!(
        with("event_filter gen_id 1, sig_id 1, type limit, track by_src, count 1, seconds 60\n"),
        [1, 2, 2, 1, 2]
    );
    assert_eq!(
        with("threshold gen_id 1, sig_id 0, type threshold, track by_rule, count 3, seconds 60\n"),
        [1, 2]
    );
}

#[test]
fn the_files_of_suricata_update() {
    for line in ["1\n", "1:1 # noisy\n", "re:FIRST\n", "metadata: kind one\n"] {
        assert_eq!(tuned("disable.conf", line), [2, 2, 2], "{line}");
    }
    assert_eq!(tuned("enable.conf", "3\n"), [1, 2, 3].repeat(3));
    assert_eq!(tuned("modify.conf", "1 \"content:\\\"(a)\\\"\" \"content:\\\"\\1b\\\"\"\n"), [2, 2, 1, 2]);
    let files = folder(&[("own.rules", RULES), ("drop.conf", "group:own\n"), ("disable.conf", "2")]);
    let seen = run(
        Ids::new(&Rules::loader().path(files.path()).load().unwrap()).enforce(true),
        vec![sent_by(1, "a")],
    );
    assert_eq!(seen.values("alert", &["/alert/signature_id", "/alert/action"]), ["1 blocked"]);
}

#[test]
fn variables_of_a_suricata_yaml() {
    let text = "%YAML 1.1\n---\nvars:\n  address-groups:\n    HOME_NET: \"[10.0.0.2]\"\noutputs:\n  - fast: {enabled: yes}\n";
    assert_eq!(tuned("suricata.yaml", text), [1, 1, 1, 2]);
}

#[test]
fn a_disabled_rule_still_sets_the_bits_that_others_need() {
    let rules =
        written([r#"udp: content:"a"; flowbits:set,seen;"#, r#"udp: content:"b"; flowbits:isset,seen;"#]);
    let files = folder(&[("own.rules", &rules), ("disable.conf", "1")]);
    assert_eq!(sids(&run_folder(&files, vec![sent_by(1, "a"), sent_by(1, "b")])), [2]);
}

#[test]
fn a_rate_filter_changes_the_action_for_one_source() {
    let rules = written([r#"udp: content:"a";"#])
        + "rate_filter gen_id 1, sig_id 1, track by_src, count 2, seconds 9, new_action drop, timeout 60";
    let frames = [1, 1, 1, 2, 1].map(|host| sent_by(host, "a")).into();
    let seen = run(Ids::new(&Rules::parse(&rules).unwrap()).enforce(true), frames);
    assert_eq!(
        seen.values("alert", &["/alert/action"]),
        ["allowed", "allowed", "blocked", "allowed", "blocked"]
    );
}

#[test]
fn the_rate_of_a_rule_on_a_protocol_alone_counts_packets() {
    let mut tcp = Tcp::open(80);
    let frames =
        tcp.client("GET / HTTP/1.1\r\n").client("Host: a\r\n").client("Accept: b\r\n").client("\r\n").take();
    let rules = written(["http:", "http: detection_filter:track by_src, count 2, seconds 9;", "http:"])
        + "rate_filter gen_id 1, sig_id 3, track by_src, count 3, seconds 9, new_action drop, timeout 60";
    let seen = run(Ids::new(&Rules::parse(&rules).unwrap()).enforce(true), frames);
    let mut alerts = seen.values("alert", &["/alert/signature_id", "/alert/action"]);
    alerts.sort();
    assert_eq!(
        alerts,
        ["1 allowed", "2 allowed", "2 allowed", "3 allowed", "3 allowed", "3 allowed", "3 blocked"]
    );
}

#[test]
fn tuning_that_is_not_used_is_named() {
    let files = folder(&[("own.rules", RULES), ("my-thresholds.conf", "suppress gen_id 1, sig_id 1")]);
    let loader = || Rules::loader().path(files.path());
    assert!(loader().load().unwrap().warnings().concat().contains("my-thresholds.conf is not used"));
    assert!(
        loader()
            .threshold_file(files.path().join("my-thresholds.conf"))
            .load()
            .unwrap()
            .warnings()
            .is_empty()
    );
    let files = folder(&[("own.rules", RULES), ("drop.conf", "1\nsid 2\n")]);
    assert!(Rules::loader().path(files.path()).load().unwrap_err().to_string().contains("line 2"));
}

#[test]
fn lines_of_thresholds_that_have_no_effect_are_named() {
    let filter = "rate_filter gen_id 1, sig_id 1, track by_src, count 1, seconds 9, timeout 9, new_action";
    let lines =
        format!("suppress gen_id 1, sig_id 77\nsuppress gen_id 3, sig_id 2\n{filter} drop\n{filter} pass\n");
    let rules = Rules::loader().text(format!("{RULES}{lines}")).load().unwrap();
    assert!(rules.warnings().concat().contains("2 in all, such as 2"), "{:?}", rules.warnings());
    assert_eq!(rules.skipped().iter().map(|skipped| skipped.line).collect::<Vec<_>>(), [7]);
}

#[test]
fn only_the_option_noalert_keeps_a_rule_from_becoming_a_drop() {
    let rules = written([
        r#"udp: msg:"Host sends noalert";"#,
        "udp: flowbits:set,a; flowbits: noalert;",
        "udp: noalert; flowbits:set,b;",
    ]);
    let files = folder(&[("own.rules", &rules), ("drop.conf", "re:udp")]);
    let rules = Rules::loader().path(files.path()).load().unwrap();
    let drops = rules.iter().filter(|rule| rule.action() == Action::Drop).map(|rule| rule.sid());
    assert_eq!(drops.collect::<Vec<_>>(), [1]);
}

#[test]
fn a_search_for_nothing_is_refused_and_does_not_disable_every_rule() {
    for line in ["re:", "re: # to do", "group:", "metadata: \"\""] {
        let files = folder(&[("own.rules", RULES), ("disable.conf", line)]);
        let error = Rules::loader().path(files.path()).load().unwrap_err().to_string();
        assert!(error.contains("line 1: nothing follows"), "{error}");
    }
}

#[test]
fn names_may_be_in_quotes_and_commented_rules_may_be_untidy() {
    assert_eq!(tuned("disable.conf", "metadata:\"kind one\"\n"), [2, 2, 2]);
    let rules = "#\u{A0}Alert\tudp any any -> any any (sid:3;) # too loud\n";
    let files = folder(&[("own.rules", rules), ("enable.conf", "group: 'own.rules'")]);
    assert_eq!(sids(&run_folder(&files, vec![sent_by(1, "a")])), [3]);
}
