//! What a run's files hold, who can read them, and when they are touched.

use std::fs;
use std::path::Path;

use flowmill::PcapFile;
use flowmill_traffic::Sender::Server;
use flowmill_traffic::{Capture, Frame, Tcp, workload};
use tempfile::TempDir;

use crate::support::{SAMPLE, analyze, complaint, lines};

fn with_capture(frames: Vec<Frame>) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("in"), Capture::of(frames).pcap()).unwrap();
    folder
}

fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

/// The standard output of a run that must succeed.
fn printed(folder: &TempDir, line: &str) -> String {
    let output = analyze(folder, &words(line)).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// The link type of each frame in a capture, which must end on a whole record.
fn link_types(path: impl AsRef<Path>) -> Vec<u16> {
    let mut links = Vec::new();
    let warnings = PcapFile::open(path).unwrap().for_each(|frame| {
        links.push(frame.link_type.number());
        Ok::<(), flowmill::Error>(())
    });
    assert_eq!(warnings.unwrap(), [""; 0]);
    links
}

#[test]
fn a_run_that_cannot_start_leaves_earlier_outputs() {
    let folder = with_capture(Tcp::open(7).take());
    let names = ["events", "stats", "page", "dump"];
    names.iter().for_each(|name| fs::write(folder.path().join(name), "earlier\n").unwrap());
    fs::write(folder.path().join("firewall"), "drop app nonesuch").unwrap();
    for fault in [
        "in --dump events/below",
        "in --dump dump --save-bodies events/below",
        "in --dump dump --firewall firewall",
        "in --dump dump --matcher cuda --match events",
        "- --dump dump",
    ] {
        let line = format!("{fault} -o events --stats stats --report page");
        assert_eq!(analyze(&folder, &words(&line)).output().unwrap().status.code(), Some(1), "{fault}");
        assert_eq!(names.map(|name| fs::read_to_string(folder.path().join(name)).unwrap()), ["earlier\n"; 4]);
    }
    printed(&folder, "in -o events --events http");
    assert_eq!(fs::read(folder.path().join("events")).unwrap(), b"");
}

#[test]
fn two_outputs_cannot_share_a_new_name() {
    let folder = with_capture(vec![]);
    let output = analyze(&folder, &words("in --stats new --report ./new")).output().unwrap();
    assert!(complaint(&output).contains("is named twice"), "{output:?}");
}

#[cfg(unix)]
#[test]
fn the_counters_replace_the_old_file_in_one_step() {
    let folder = with_capture(Tcp::open(7).take());
    fs::write(folder.path().join("stats"), "earlier").unwrap();
    std::os::unix::fs::symlink("stats", folder.path().join("link")).unwrap();
    let held_open = fs::File::open(folder.path().join("stats")).unwrap();
    printed(&folder, "in --stats link");
    assert_eq!(std::io::read_to_string(held_open).unwrap(), "earlier");
    assert_eq!(lines(&fs::read(folder.path().join("stats")).unwrap())[0]["packets"], 3);
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 3);
}

#[cfg(unix)]
#[test]
fn others_cannot_read_files_that_hold_traffic() {
    use std::os::unix::fs::PermissionsExt;
    let folder = tempfile::tempdir().unwrap();
    for name in ["events", "page"] {
        fs::write(folder.path().join(name), "").unwrap();
        fs::set_permissions(folder.path().join(name), PermissionsExt::from_mode(0o644)).unwrap();
    }
    printed(
        &folder,
        &format!("{SAMPLE} -o events --report page --dump dump --save-streams s --save-bodies b"),
    );
    let paths: Vec<_> =
        [".", "s", "b"].iter().flat_map(|name| fs::read_dir(folder.path().join(name)).unwrap()).collect();
    assert!(paths.len() > 7);
    for entry in paths.into_iter().map(Result::unwrap) {
        assert_eq!(entry.metadata().unwrap().permissions().mode() & 0o007, 0, "{entry:?}");
    }
}

#[test]
fn passwords_are_logged_only_on_request() {
    let mut ftp = Tcp::open(21);
    ftp.server("220 ready\r\n").client("pass sesame\r\n").server("500 'PASS sesame' not understood\r\n");
    let mut http = Tcp::open(80);
    http.client("GET http://anna:sesame@a.example/ HTTP/1.1\r\nReferer: ftp://anna:sesame@b.example\r\n\r\n");
    let mut fix = Tcp::open(9878);
    fix.client("8=FIX.4.4\x019=16\x0135=A\x01554=sesame\x0110=000\x01");
    let folder = with_capture([ftp.take(), http.take(), fix.take()].concat());
    fs::write(folder.path().join("rules"), r#"alert tcp any any -> any 21 (content:"pass sesame"; sid:7;)"#)
        .unwrap();
    let hidden = printed(&folder, "in -o - --rules rules");
    assert!(!hidden.contains("sesame") && hidden.contains("http://anna@a.example/"), "{hidden}");
    assert!(hidden.contains(r#""signature_id":7"#));
    assert_eq!(printed(&folder, "in -o - --log-passwords").matches("sesame").count(), 5);
}

#[test]
fn what_is_not_whole_says_so_in_its_name_and_its_event() {
    let body = "x".repeat(100_000);
    let start = || Tcp::open(80).client("GET / HTTP/1.1\r\n\r\n").server("HTTP/1.1 200 OK\r\n").clone();
    let announced =
        |len: usize| start().server(format!("Content-Length: {len}\r\n\r\n")).server(&body).clone();
    for (frames, is_body_partial, partial_streams) in [
        (announced(100_000).close().take(), false, 0),
        (announced(100_000).reset(Server).take(), false, 0),
        (announced(100_009).unseen(Server, 5).server("tail").close().take(), true, 1),
        (announced(100_009).close().take(), true, 0),
        (announced(100_009).take(), true, 2),
        (announced(100_000).close().take().split_off(3), false, 2),
    ] {
        let folder = with_capture(frames);
        let events =
            lines(printed(&folder, "in -o - --events http,flow --save-bodies b --save-streams s").as_bytes());
        let count = |name: &str| {
            let names: Vec<_> =
                fs::read_dir(folder.path().join(name)).unwrap().map(|file| file.unwrap().path()).collect();
            (names.len(), names.iter().filter(|name| name.extension().unwrap() == "partial").count())
        };
        assert_eq!((count("b"), count("s")), ((1, usize::from(is_body_partial)), (2, partial_streams)));
        assert_eq!(events[0]["http"]["partial"] == true, is_body_partial);
        let flagged = ["ts_partial", "tc_partial"].iter().filter(|name| events[1]["tcp"][name] == true);
        assert_eq!(flagged.count(), partial_streams);
    }
}

#[test]
fn a_dump_takes_several_link_types_as_pcapng() {
    let folder = with_capture(Tcp::open(7).take());
    let raw = Tcp::open(8).take().into_iter().map(|frame| frame[14..].to_vec());
    fs::write(folder.path().join("raw"), Capture::of([]).wait(1).then(raw).link(101).pcap()).unwrap();
    printed(&folder, "in raw --dump out.pcapng");
    assert_eq!(link_types(folder.path().join("out.pcapng")), [1, 1, 1, 101, 101, 101]);
    assert_eq!(printed(&folder, "out.pcapng -o -"), printed(&folder, "in raw -o -"));
    let refused = analyze(&folder, &words("in raw --dump out.pcap")).output().unwrap();
    assert!(refused.status.code() == Some(1) && complaint(&refused).contains(".pcapng"));
}

/// A limit on the size of files fails a write part of the way through, as a full disk does.
#[cfg(unix)]
#[test]
fn on_a_full_disk_a_dump_ends_on_a_whole_record() {
    let folder = with_capture(workload::chatty(200).packets.into_iter().map(|packet| packet.frame).collect());
    for name in ["out.pcap", "out.pcapng"] {
        let script = format!("ulimit -f 9; exec \"$0\" analyze in --dump {name} --stats stats");
        let mut command = std::process::Command::new("sh");
        let output = command
            .current_dir(&folder)
            .args(["-c", &script, env!("CARGO_BIN_EXE_flowmill")])
            .output()
            .unwrap();
        assert!(output.status.code() == Some(1) && complaint(&output).contains(name), "{output:?}");
        assert!(link_types(folder.path().join(name)).len() > 5);
        assert_ne!(lines(&fs::read(folder.path().join("stats")).unwrap())[0]["packets"], 0);
    }
}

#[test]
fn every_flow_that_the_firewall_would_drop_says_so() {
    let folder = with_capture([80, 81].map(|port| Tcp::open(port).client("hello").take()).concat());
    fs::write(folder.path().join("firewall"), "drop tcp port 80").unwrap();
    let events = lines(printed(&folder, "in -o - --firewall firewall").as_bytes());
    assert_eq!([0, 1].map(|index| events[index]["flow"]["action"].as_str()), [Some("would_drop"), None]);
}

#[test]
fn the_report_shows_an_alert_as_its_packet_went_and_escapes_direction_marks() {
    let folder = with_capture(Tcp::open(7).server("evil").take());
    let rule = "alert tcp any any -> any any (msg:\"a\u{202e}b\"; content:\"evil\"; sid:1;)";
    fs::write(folder.path().join("rules"), rule).unwrap();
    printed(&folder, "in --rules rules --report page");
    let page = fs::read_to_string(folder.path().join("page")).unwrap();
    assert!(page.contains("TCP 10.0.0.2:7 -&gt; 10.0.0.1:40000") && page.contains(r"a\u{202e}b"), "{page}");
}
