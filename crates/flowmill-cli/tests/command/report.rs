//! `analyze --report`.

use flowmill_traffic::{Capture, Tcp, workload};

use crate::support::{RECORDINGS, analyze, lines};

const MARKUP: &str = "<script>alert(1)</script>&\"\u{202e}";

fn page(capture: &Capture, options: &[&str]) -> (String, usize) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("<i>.pcap"), capture.pcap()).unwrap();
    std::fs::write(
        folder.path().join("rules"),
        r#"alert http any any -> any any (msg:"<b>Bold"; http.uri; content:"/odd"; sid:7;)"#,
    )
    .unwrap();
    let output = analyze(&folder, &["<i>.pcap", "--report", "page"]).args(options).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    (std::fs::read_to_string(folder.path().join("page")).unwrap(), lines(&output.stdout).len())
}

fn traffic() -> Capture {
    let odd = Tcp::open(80).client(format!("GET /odd HTTP/1.1\r\nHost: {MARKUP}\r\n\r\n").repeat(9)).take();
    workload::chatty(5).wait(90).then(odd).then([vec![0; 60]])
}

#[test]
fn what_comes_from_the_wire_stays_text() {
    let (page, events) = page(&traffic(), &["--rules", "rules", "-o", "-", "--events", "alert"]);
    for shown in [
        r#"<td>&lt;script&gt;alert(1)&lt;/script&gt;&amp;&quot;\xe2\x80\xae</td><td class="number">9</td>"#,
        r#"<td class="number">9</td><td class="number">7</td><td>&lt;b&gt;Bold</td>"#,
        "<h1>&lt;i&gt;.pcap</h1>",
        "<td>Packets: not ip</td>",
        "<td>10.0.0.2</td>",
    ] {
        assert!(page.contains(shown), "{shown} in {page}");
    }
    assert!(
        events == 9
            && page.matches("<rect").count() == 2
            && !page.contains("<script")
            && !page.contains("://")
    );
}

#[test]
fn the_page_is_the_same_for_any_number_of_pipelines() {
    assert_eq!(page(&traffic(), &["--pipelines", "1"]), page(&traffic(), &["--pipelines", "3"]));
}

#[test]
fn a_filter_or_an_empty_capture_is_explained() {
    let (filtered, _) = page(&traffic(), &["--filter", "http.url = /odd"]);
    assert!(
        filtered.contains("only what passes")
            && filtered.contains("script")
            && !filtered.contains(".example")
    );
    assert!(page(&Capture::of([]), &[]).0.contains("There was no traffic."));
}

#[test]
fn it_shows_conversations_hosts_and_files() {
    let folder = tempfile::tempdir().unwrap();
    let captures = ["dhcp", "dns", "krb5", "samba", "rdp"].map(|name| format!("{RECORDINGS}/{name}.pcap"));
    assert!(analyze(&folder, &["--report", "page"]).args(captures).output().unwrap().status.success());
    let page = std::fs::read_to_string(folder.path().join("page")).unwrap();
    for shown in [
        "<td>127.0.0.1</td><td>127.0.0.1</td><td>smb</td>",
        r#"<td>198.51.100.9</td><td>wheel <span class="note">dhcp</span>"#,
        r#"<td>2001:db8::1</td><td>mill.example <span class="note">dns</span>"#,
        r#"MILL <span class="note">smb</span>"#,
        r#"wheel <span class="note">rdp</span>"#,
        r#"WORKGROUP\root <span class="note">smb</span>"#,
        r#"miller@MILL.EXAMPLE <span class="note">krb5</span>"#,
        r#"<td>upload.txt</td><td>text/plain</td><td>smb</td><td>127.0.0.1</td><td>127.0.0.1</td><td class="number">27.79 kB</td><td class="number">2</td>"#,
    ] {
        assert!(page.contains(shown), "{shown} in {page}");
    }
    assert!(!page.contains("stranger"));
}
