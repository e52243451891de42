//! SMTP, FTP and SSH.

use flowmill::testing::Conversation;
use flowmill_traffic::Sender::{self, Client};
use flowmill_traffic::Tcp;

use crate::support::{Seen, scripted, steady, turns};

pub fn mail() -> Vec<(Sender, Vec<u8>)> {
    turns(&[
        b"<220-mill.example\r\n220 ready\r\n",
        b">ehlo wheel.example\r\n",
        b"<250-mill.example\r\n250 CHUNKING\r\n",
        b">MAIL FROM:<\"a> b\"@x> SIZE=9\r\nRCPT TO: <b@y>\r\nrcpt to:c@y NOTIFY=NEVER\r\nDATA\r\n",
        b"<250 ok\r\n250 ok\r\n550 unknown\r\n354 go on\r\n",
        b">MAIL FROM:<in the text>\r\n..\r\n\x16 not TLS\r\n.\r\n",
        b"<250 queued\r\n",
        b">MAIL FROM:<>\r\nRCPT TO:<d@y>\r\nBDAT 15\r\nRCPT TO:<no>\r\n.BDAT 0 LAST\r\n",
        b">MAIL FROM:<refused@x>\r\nDATA\r\n",
        b"<250 ok\r\n554 no recipients\r\n",
        b">RSET\r\nMAIL FROM:<unfinished@x>\r\n",
    ])
}

fn envelopes(seen: &Seen) -> Vec<String> {
    seen.values("smtp", &["/smtp/mail_from", "/smtp/rcpt_to"])
}

#[test]
fn envelopes_with_pipelining_chunks_and_a_refusal() {
    let seen = steady(7001, &mail(), "smtp");
    assert_eq!(
        envelopes(&seen),
        [r#"<"a> b"@x> ["<b@y>","c@y"]"#, r#"<> ["<d@y>"]"#, "<refused@x> -", "<unfinished@x> -"]
    );
    assert_eq!(seen.values("smtp", &["/smtp/helo"]), ["wheel.example"; 4]);
}

#[test]
fn a_gap_or_an_endless_line_in_a_mail_does_not_end_it() {
    let mut tcp = Tcp::midstream(25);
    tcp.client("MAIL FROM:<a>\r\nDATA\r\nsome")
        .unseen(Client, 99)
        .client([b'x'; 200_000])
        .client("\r\nRCPT TO:<no>\r\n.\r\nMAIL FROM:<b>\r\n");
    assert_eq!(envelopes(&Seen::tcp(&mut tcp)), ["<a> -", "<b> -"]);
}

pub fn transfer() -> Vec<(Sender, Vec<u8>)> {
    turns(&[
        b"<220-Welcome\r\n200 is no code here\r\n220 to the mill\r\n",
        b">user miller\r\n",
        b"<230 in\r\n",
        b">PASV\r\nPORT 10,0,0,1,4,1\r\nEPSV\r\n",
        b"<227 Entering Passive Mode (10,0,0,2,195,80).\r\n200 ok\r\n229 Entering (|||6446|)\r\n",
        b">RETR a file.txt\r\n",
        b"<150 opening\r\n",
        b">\xff\xf4\xff\xf2ABOR\r\n",
        b"<426 aborted\r\n226 done\r\n",
        b">QUIT\r\n",
    ])
}

#[test]
fn commands_meet_their_replies() {
    let seen = steady(7001, &transfer(), "ftp");
    let expected = [
        r#"- - ["220"] -"#,
        r#"USER miller ["230"] -"#,
        r#"PASV - ["227"] 50000"#,
        r#"PORT 10,0,0,1,4,1 ["200"] 1025"#,
        r#"EPSV - ["229"] 6446"#,
        r#"RETR a file.txt ["150","426"] -"#,
        r#"ABOR - ["226"] -"#,
        "QUIT - - -",
    ];
    assert_eq!(
        seen.values(
            "ftp",
            &["/ftp/command", "/ftp/command_data", "/ftp/completion_code", "/ftp/dynamic_port"]
        ),
        expected
    );
    assert_eq!(seen.values("ftp", &["/ftp/reply"])[0], r#"["Welcome","200 is no code here","to the mill"]"#);
}

#[test]
fn ssh_banners_behind_other_lines_and_from_one_side() {
    let fields =
        ["/ssh/client/software_version", "/ssh/server/proto_version", "/ssh/server/software_version"];
    let both = turns(&[
        b"<Mind the wheel\r\nSSH-1.99-Mill_2-beta a comment\r\n\0\0\x01",
        b">SSH-2.0-Wheel\n\0\0\x01",
    ]);
    assert_eq!(steady(7001, &both, "ssh").values("ssh", &fields), ["Wheel 1.99 Mill_2-beta"]);
    assert_eq!(Seen::of(&scripted(22, &both[1..])).values("ssh", &fields), ["Wheel - -"]);
}

#[test]
fn commands_during_a_transfer_get_their_own_replies() {
    let start: [&[u8]; 4] = [b"<220 ready\r\n", b">RETR a\r\n", b"<150 opening\r\n", b">NOOP\r\nSTAT\r\n"];
    let pairs = |replies: &[u8]| {
        let seen = steady(21, &turns(&[&start[..], &[replies]].concat()), "ftp");
        seen.values("ftp", &["/ftp/command", "/ftp/completion_code"]).split_off(1)
    };
    let [transfer, noop, stat] = [r#"RETR ["150","226"]"#, r#"NOOP ["200"]"#, r#"STAT ["213"]"#];
    assert_eq!(pairs(b"<200 ok\r\n213-Status\r\n213 end\r\n226 done\r\n"), [noop, stat, transfer]);
    assert_eq!(pairs(b"<226 done\r\n200 ok\r\n213 end\r\n"), [transfer, noop, stat]);
}

#[test]
fn the_rest_of_a_line_that_is_too_long_is_no_line_of_its_own() {
    let long = "x".repeat(64 << 10);
    let mail = Conversation::tcp(25).client(format!(
        "MAIL FROM:<a>\r\n{long}RCPT TO:<no>\r\nDATA\r\n{long}.\r\nMAIL FROM:<text>\r\n.\r\n"
    ));
    let seen = Seen::of(&mail);
    assert_eq!(envelopes(&seen), ["<a> -"]);
    assert_eq!(seen.report.counters.get("smtp.line_too_long"), 1);

    let commands = Conversation::tcp(21).client(format!("SYST\r\n{long}RETR a\r\nQUIT\r\n"));
    let seen = Seen::of(&commands.server(format!("{long}215 no\r\n")));
    assert_eq!(seen.values("ftp", &["/ftp/command", "/ftp/completion_code"]), ["SYST -", "QUIT -"]);
    assert_eq!(seen.report.counters.get("ftp.line_too_long"), 2);
}

#[test]
fn an_ftp_command_that_is_too_long_keeps_its_start_and_its_reply() {
    let listing = "211-one more line of the status\r\n".repeat(1000);
    let session = Conversation::tcp(21)
        .server("220 FTP ready\r\n")
        .client(format!("SYST\r\nCWD {}\r\nSTAT\r\n", "a".repeat(70_000)))
        .server(format!("215 UNIX\r\n500 Too long\r\n{listing}211 End\r\n"));
    let seen = Seen::of(&session);
    let fields = ["/ftp/command", "/ftp/completion_code/0", "/ftp/command_truncated", "/ftp/reply_truncated"];
    assert_eq!(
        seen.values("ftp", &fields),
        ["- 220 - false", "SYST 215 false false", "CWD 500 true false", "STAT 211 false true"]
    );
    assert_eq!(seen.messages("ftp")[2]["command_data"].as_str().unwrap().len(), 4092);
    assert_eq!(seen.report.counters.get("ftp.reply_too_long"), 1);
}
