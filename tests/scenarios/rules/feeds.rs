//! Datasets and reputations.

use flowmill::modules::EveLog;
use flowmill::rules::{Ids, Rules};
use flowmill_traffic::{Capture, Tcp, endpoint, wire};
use serde_json::json;

use super::{as_saved, fetch, folder, run_folder, sent_by, sids, written};
use crate::support::{Shared, engine, source};

const HOST: &str = "Host: www.example.org\r\n";

#[test]
fn lists_of_each_type_however_they_are_saved() {
    let rules = written([
        "http: http.host; dataset:isset,names,type string,load names.lst;",
        "http: http.host; dataset:isnotset,names;",
        "http: http.uri; dataset:isnotset,names;",
        "http: http.method; to_md5; dataset:isset,hashes,type md5,load hashes.lst;",
        "http: http.host; dotprefix; dataset:isset,zones,type string,match subdomain,load zones.lst;",
        "http: http.host; datarep:names,>,6;",
        "http: http.host; datarep:names,>,7;",
    ]);
    let [names, hashes, zones] =
        ["YQ==,1\nd3d3LmV4YW1wbGUub3Jn,7\n", "7528035A93EE69CEDB1DBDDB2F0BFCC8\n", "LmV4YW1wbGUub3Jn\n"]
            .map(as_saved);
    for way in 0..names.len() {
        let files = folder(&[
            ("own.rules", &rules),
            ("names.lst", &names[way]),
            ("hashes.lst", &hashes[way]),
            ("zones.lst", &zones[way]),
        ]);
        assert_eq!(sids(&run_folder(&files, fetch("/", HOST))), [1, 3, 4, 5, 6]);
    }
}

#[test]
fn addresses_and_their_reputations() {
    let rules = written([
        "udp: ip.src; dataset:isset,hosts,type ip,load hosts.lst;",
        "udp: ip.dst; dataset:isset,hosts;",
        "udp: iprep:src,Bad,>,50;",
        "udp: iprep:both,Bad,isset;",
        "udp: iprep:any,Good,isset;",
    ]);
    for scores in as_saved("10.0.0.0/24,1,10\n10.0.0.2,1,100\n") {
        let files = folder(&[
            ("own.rules", &rules),
            ("hosts.lst", "10.0.0.1\n2001:db8::1\n"),
            ("categories.txt", "\"1\",\"Bad\",\"Bad hosts\"\n2,Good,\n"),
            ("reputation.list", &scores),
        ]);
        assert_eq!(sids(&run_folder(&files, vec![sent_by(1, "a"), sent_by(2, "a")])), [1, 4, 3, 4]);
    }
}

#[test]
fn an_alert_shows_the_entry_of_a_json_feed() {
    let rule = "http: http.host; dataset:isset,feed,type string,load feed.json,format json,array_key all,value_key ioc.host,context_key threat;";
    let feed = r#"{"all": [{"ioc": {"url": "x"}}, {"ioc": {"host": "www.example.org"}, "year": 2020}]}"#;
    let seen = run_folder(&folder(&[("own.rules", &written([rule])), ("feed.json", feed)]), fetch("/", HOST));
    assert_eq!(
        seen.messages("alert")[0]["context"],
        json!({"threat": {"ioc": {"host": "www.example.org"}, "year": 2020}})
    );
}

#[test]
fn what_rules_add_is_saved_and_known_to_the_next_run() {
    let files =
        folder(&[("own.rules", &written(["http: http.host; dataset:set,seen,type string,state seen.lst;"]))]);
    let request = |host: &str| format!("GET / HTTP/1.1\r\nHost: {host}\r\n\r\n");
    let visit = |hosts: [&str; 3]| {
        sids(&run_folder(&files, Tcp::open(80).client(hosts.map(request).concat()).take())).len()
    };
    assert_eq!(visit(["b", "a", "b"]), 2);
    assert_eq!(visit(["a", "c", "b"]), 1);
    assert_eq!(std::fs::read_to_string(files.path().join("seen.lst")).unwrap(), "YQ==\nYg==\nYw==\n");
}

#[test]
fn any_number_of_pipelines_agree_on_who_was_first() {
    let rules = Rules::parse(&written([
        "udp: ip.dst; dataset:set,targets,type ipv4;",
        r#"udp: content:"a"; tag:host,5,packets,dst;"#,
    ]))
    .unwrap();
    let capture = Capture::of((1..90).map(|host| sent_by(host, if host % 20 == 0 { "a" } else { "b" })));
    let [one, four] = [1, 4].map(|pipelines| {
        let (log, ids) = (Shared::default(), Ids::new(&rules));
        let builder =
            engine().pipelines(pipelines).pin(false).module(|_| EveLog::new()).module(move |_| ids.clone());
        builder.output(log.clone()).run(source(&capture)).unwrap();
        log.text()
    });
    assert_eq!(one.matches(r#""signature_id":1,"#).count(), 1);
    assert_eq!(one.matches(r#""event_type":"packet""#).count(), 20);
    assert!(one == four);
}

#[test]
fn no_rule_reaches_outside_the_data_folder() {
    let outside = folder(&[("secret.lst", "YQ==\n")]);
    let secret = outside.path().join("secret.lst");
    let up = format!("../{}/secret.lst", outside.path().file_name().unwrap().display());
    let options = [
        format!("load {}", secret.display()),
        format!("save {up}"),
        "state link/new.lst".into(),
        "load link/secret.lst".into(),
        "save own.rules".into(),
        "save categories.txt".into(),
    ];
    let lines: Vec<String> = (0..)
        .zip(options)
        .map(|(set, option)| format!("http: http.host; dataset:set,s{set},type string,{option};"))
        .collect();
    let files = folder(&[("own.rules", &written(lines.iter().map(String::as_str)))]);
    #[cfg(unix)]
    std::os::unix::fs::symlink(outside.path(), files.path().join("link")).unwrap();
    let rules = Rules::loader().path(files.path()).load().unwrap();
    assert_eq!((rules.iter().len(), rules.skipped().len()), (0, 6));
}

/// A MaxMind database in which the addresses from 128.0.0.0 on are in Iceland, and the others in no country.
fn countries() -> Vec<u8> {
    let text = |text: &str| [&[0x40 | text.len() as u8], text.as_bytes()].concat();
    let entry = |key: &str, value: &[u8]| [&text(key), value].concat();
    let node = [0, 0, 1, 0, 0, 17];
    let record = [vec![0xE1], entry("country", &[0xE1]), entry("iso_code", &text("IS"))].concat();
    let metadata = [
        entry("binary_format_major_version", &[0xA1, 2]),
        entry("binary_format_minor_version", &[0xA0]),
        entry("build_epoch", &[0x01, 0x02, 1]),
        entry("database_type", &text("Country")),
        entry("description", &[0xE0]),
        entry("ip_version", &[0xA1, 4]),
        entry("languages", &[0x00, 0x04]),
        entry("node_count", &[0xC1, 1]),
        entry("record_size", &[0xA1, 24]),
    ];
    [&node[..], &[0; 16], &record, b"\xAB\xCD\xEFMaxMind.com\xE9", &metadata.concat()].concat()
}

#[test]
fn countries_come_from_the_database_that_the_settings_name() {
    let tests = ["dst,NO,IS", "src,IS", "is", "both,IS", "dst,!NO", "dst,!NO,IS", "src,!NO"];
    let rules: Vec<String> = tests.iter().map(|test| format!("udp: geoip:{test};")).collect();
    let rules = written(rules.iter().map(String::as_str));
    let folder = folder(&[("a.rules", &rules), ("suricata.yaml", "geoip-database: country.mmdb\n")]);
    let skipped = || Rules::loader().path(folder.path()).load().unwrap().skipped().len();
    assert_eq!(skipped(), tests.len());
    std::fs::write(folder.path().join("country.mmdb"), &countries()[..40]).unwrap();
    assert_eq!(skipped(), tests.len());

    std::fs::write(folder.path().join("country.mmdb"), countries()).unwrap();
    let frame = wire::ethernet(&wire::udp(endpoint("10.0.0.1:4000"), endpoint("192.0.2.1:7"), b"?"));
    assert_eq!(sids(&run_folder(&folder, vec![frame])), [1, 3, 5]);
}
