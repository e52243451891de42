//! The keywords about flows, transactions, anomalies and the fields of handshakes.

use flowmill::rules::Rules;
use flowmill_traffic::{Sender, Tcp, datagram};

use super::{alerts, check, check_source, fetch, sent_by, written};
use crate::support::{Seen, counted, gzip, recording, steady, turns};

#[test]
fn absence_entropy_and_transforms() {
    check(
        fetch("/get?data=c2VjcmV0", "Host: news.bbc.co.uk\r\n"),
        r#"
        + http: http.referer; absent;
        - http: http.host; absent;
        + http: http.referer; absent: or_else; content:!"a";
        - http: http.host; absent: or_else; content:!"bbc";
        + http: file.data; entropy:value 2;
        - http: file.data; entropy:value >2;
        + http: file.data; entropy:bytes 2, offset 1, value <1.5;
        + http: http.host; domain; content:"bbc.co.uk"; bsize:9;
        + http: http.host; tld; content:"co.uk"; bsize:5;
        + http: http.uri; from_base64:offset 10; content:"secret"; bsize:6;
        + http: http.uri; pcrexform:"data=(.{4})"; from_base64; content:"sec"; bsize:3;
        + http: file_data; content:"GET"; http_method;
        - tcp: app-layer-protocol:http,original;
        - tcp: app-layer-protocol:tls,either;
        + tcp: flow.pkts:toserver,>2; flow.bytes_toclient:>100; flow.age:<5;
        - tcp: flow.pkts_toserver:>20;
        + tcp: l3_proto:ipv4; vlan.layers:0;
        - tcp: vlan.id:5;
        "#,
    );
    let upload = [
        b"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n",
        format!("{:x}\r\n", gzip(b"a word").len()).as_bytes(),
        &gzip(b"a word"),
        b"\r\n0\r\n\r\n",
    ]
    .concat();
    check(
        Tcp::open(80).client(upload).take(),
        r#"+ http: http.request_body; gunzip; content:"a word"; bsize:6;"#,
    );
}

#[test]
fn a_rule_on_both_directions_keeps_to_one_transaction() {
    let rule = |status: u32| {
        format!(r#"http any any => any any: http.uri; content:"/a"; http.stat_code; content:"{status}";"#)
    };
    let reply = |status: u32| format!("HTTP/1.1 {status} X\r\nContent-Length: 0\r\n\r\n");
    let frames = Tcp::open(80)
        .client("GET /a HTTP/1.1\r\n\r\nGET /b HTTP/1.1\r\n\r\n")
        .server(reply(404) + &reply(200))
        .take();
    assert_eq!(alerts(&[&rule(200), &rule(404)], frames), [2]);
}

#[test]
fn variables_bypass_and_backoff() {
    let rules =
        [r#"udp: pcre:"/^user (\w+)/,flow:name"; noalert;"#, r#"udp: content:"go"; flowvar:name,"root";"#];
    let frames =
        [(1, "user root"), (2, "user bob"), (2, "go"), (1, "go")].map(|(host, text)| sent_by(host, text));
    assert_eq!(alerts(&rules, frames.into()), [2]);
    let frames = ["a", "b", "a"].map(|text| sent_by(1, text));
    assert_eq!(alerts(&[r#"udp: content:"a";"#, r#"udp: content:"b"; bypass;"#], frames.into()), [1, 2]);
    let rule = r#"udp: content:"a"; threshold:type backoff, track by_flow, count 1, multiplier 3;"#;
    assert_eq!(alerts(&[rule], vec![sent_by(1, "a"); 26]).len(), 3);
}

#[test]
fn a_rule_for_another_engine_is_left_out_without_a_fault() {
    let rules = Rules::parse(&written([
        "tcp: requires:version >= 7.0.3 < 9, keyword dataset;",
        "tcp: requires:version < 8; no_such_keyword;",
        "tcp: requires:feature lua; lua:a.lua;",
        "tcp: requires:keyword no_such_keyword; no_such_keyword;",
    ]))
    .unwrap();
    assert_eq!(rules.iter().map(|rule| rule.sid()).collect::<Vec<u32>>(), [1]);
}

#[test]
fn an_anomaly_is_an_event_and_a_keyword() {
    let frames =
        || Tcp::open(80).client("POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nxyz\r\n").take();
    check(
        frames(),
        "
        + http: app-layer-event:http.bad_chunk;
        + http: flow:to_server; app-layer-event:http.invalid_request_chunk_len;
        - http: flow:to_client; app-layer-event:http.invalid_response_chunk_len;
        - http: app-layer-event:http.head_too_long;
        ",
    );
    assert_eq!(
        Seen::frames(frames()).values("anomaly", &["/anomaly/app_proto", "/anomaly/event"]),
        ["http bad_chunk"]
    );
}

#[test]
fn hassh_however_the_offers_are_cut() {
    let packet = |kind: u8, body: &[u8]| counted(4, [&[4, kind], body, &[0; 4]].concat());
    let lists =
        ["kex", "key", "c1", "c2", "m1", "m2", "z1", "z2", "", ""].map(|list| counted(4, list)).concat();
    let offer = packet(20, &[&[7; 16][..], &lists, &[0; 5]].concat());
    let client = [&b">SSH-2.0-a\r\n"[..], &packet(2, b"padding"), &offer].concat();
    let script = turns(&[b"<SSH-2.0-b\r\n", &client, &[b"<", &offer[..]].concat()]);
    let seen = steady(22, &script, "ssh");
    let fields = ["/ssh/client/hassh/string", "/ssh/client/hassh/hash", "/ssh/server/hassh/string"];
    assert_eq!(seen.values("ssh", &fields), ["kex;c1;m1;z1 b7ea5e4a02d023fc931bfc64be2280ab kex;c2;m2;z2"]);
    let rules = [
        r#"ssh: ssh.hassh.server.string; content:"c2";"#,
        r#"ssh: ssh.software; content:"a";"#,
        "ssh: ssh.software; absent;",
    ];
    assert_eq!(alerts(&rules, crate::support::plain(22, &script)), [2, 1]);
}

#[test]
fn the_keywords_of_tls_dns_and_ftp() {
    check_source(
        recording("tls"),
        "
        + tls: ssl_version:tls1.2,tls1.3; ssl_state:server_hello;
        - tls: ssl_version:!tls1.2,tls1.3;
        + tls: tls.random; bsize:32; tls.random_time; bsize:4;
        + tls: tls.cert_chain_len:>0; tls_cert_notbefore:2001-01-01<>2100; tls_cert_valid;
        - tls: tls_cert_notafter:<2001;
        - tls: tls_cert_expired;
        ",
    );
    let answer =
        b"\0\x01\x81\x80\0\x01\0\x01\0\0\0\0\x01a\0\0\x05\0\x01\xC0\x0C\0\x05\0\x01\0\0\0\x09\0\x03\x01b\0";
    check(
        vec![datagram(Sender::Server, 53, answer)],
        r#"
        + dns: dns.response.rrname; content:"b";
        + dns: dns.rrtype:CNAME; dns.rcode:NOERROR;
        - dns: dns.rrtype:!cname;
        "#,
    );
    check(
        Tcp::open(21)
            .server("220 Hello\r\n")
            .client("PASV\r\n")
            .server("227 Entering (10,0,0,2,1,2)\r\n")
            .take(),
        "
        + ftp: ftp.mode:passive; ftp.dynamic_port:258; ftp.reply_received:yes;
        + ftp any any -> any 21: flow:to_server; ftp.mode:passive; ftp.dynamic_port:258;
        - ftp: ftp.mode:active;
        - ftp: flow:to_server; ftp.command; absent;
        ",
    );
}

#[test]
fn a_bounce_is_a_command_that_names_a_third_host() {
    let bounces = |command: &str| {
        let frames = Tcp::open(21).server("220 Hello\r\n").client(format!("{command}\r\n")).take();
        alerts(&[r#"tcp: content:"RT "; ftpbounce;"#], frames).len()
    };
    assert_eq!(
        ["PORT 10,0,0,9,0,25", "port 10,0,0,9,0,25 RT ", "EPRT |2|2001:db8::1|25|"].map(bounces),
        [1; 3]
    );
    assert_eq!(["PORT 10,0,0,1,195,80", "EPRT |1|10.0.0.1|50000|", "PORT nowhere"].map(bounces), [0; 3]);
}

#[test]
fn cyu_lists_the_tags_of_a_hello_of_google_quic() {
    let hello = [&b"CHLO\x02\0\0\0SNI\0\x01\0\0\0UAID\x02\0\0\0ab"[..], &[0; 1200]].concat();
    let packet = [&b"\x0912345678Q043\x01"[..], &[0; 12], b"\xa0\x01", &counted(2, hello)].concat();
    check(
        vec![datagram(Sender::Client, 443, packet)],
        r#"
        + quic: quic.cyu.string; content:"43,SNI-UAID"; bsize:11;
        + quic: quic.cyu.hash; content:"9f946d5dc2772006371ed3360664cb84";
        "#,
    );
}
