//! Mail, messaging, databases, file servers and management.

use super::{Talk, Turns, bytes, counted, der, exchange};
use crate::Sender::{Client, Server};

pub(super) fn talks() -> Vec<Talk> {
    let greeted = |greeting: &str, rest: Turns| [vec![(Server, greeting.into())], rest].concat();
    let login = [exchange("USER miller\r\n", "+OK\r\n"), exchange("PASS sesame\r\n", "+OK\r\n")].concat();
    vec![
        Talk::tcp(
            "smtp",
            25,
            greeted("220 mill ESMTP\r\n", exchange("EHLO wheel\r\n", "250 mill\r\n")),
            smtp,
        ),
        Talk::tcp("pop3", 110, greeted("+OK POP3 ready\r\n", login), pop3),
        Talk::tcp("mqtt", 1883, mqtt_connect(), mqtt_publish),
        Talk::tcp("websocket", 8080, websocket_upgrade(), websocket),
        Talk::tcp("sip", 5060, sip(9), sip),
        Talk::tcp("pgsql", 5432, pgsql_login(), pgsql_query),
        Talk::tcp("rfb", 5900, rfb(), |_| Vec::new()),
        Talk::tcp("nfs", 2049, nfs(9), nfs),
        Talk::udp("tftp", 69, tftp),
        Talk::udp("snmp", 161, snmp),
        Talk::udp("ike", 500, ike),
    ]
}

/// Its attachment is `fine flour`, in base64.
fn mail(n: u8) -> String {
    let lines = [
        "Received: by mill",
        "From: <miller@mill.example>",
        "To: <baker@town.example>",
        "Cc: <cook@town.example>",
        "Reply-To: <office@mill.example>",
        "Date: Thu, 1 Jan 2026 00:00:00 +0000",
        "Message-ID: <1@mill.example>",
        "X-Mailer: Quill",
        &format!("Subject: Sack {n}"),
        "Content-Type: multipart/mixed; boundary=edge",
        "",
        "--edge",
        "",
        "See http://mill.example/prices for more.",
        "--edge",
        &format!("Content-Disposition: attachment; filename=flour{n}.txt"),
        "Content-Transfer-Encoding: base64",
        "",
        "ZmluZSBm",
        "bG91cg==",
        "--edge--",
        ".\r\n",
    ];
    lines.join("\r\n")
}

fn smtp(n: u8) -> Turns {
    let envelope = ["MAIL FROM:<miller@mill.example>\r\n", "RCPT TO:<baker@town.example>\r\n"]
        .map(|line| exchange(line, "250 ok\r\n"));
    [envelope.concat(), exchange("DATA\r\n", "354 go on\r\n"), exchange(mail(n), "250 queued\r\n")].concat()
}

fn pop3(n: u8) -> Turns {
    exchange(format!("RETR {n}\r\n"), format!("+OK here\r\n{}", mail(n)))
}

/// MQTT 3.1.1, 3.1 and 3.2.
fn mqtt_connect() -> Turns {
    let names = ["wheel", "miller", "sesame"].map(|text| counted(2, 0, text)).concat();
    exchange(bytes![[0x10], counted(1, 0, bytes![b"\0\x04MQTT\x04\xC2\0\x3C", names])], [0x20, 2, 0, 0])
}

fn mqtt_publish(n: u8) -> Turns {
    let publication = bytes![counted(2, 0, format!("mill/sack{n}")), [0, n + 1], "flour"];
    exchange(bytes![[0x32], counted(1, 0, publication)], [0x40, 2, 0, n + 1])
}

fn websocket_upgrade() -> Turns {
    let headers = "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n";
    exchange(
        format!("GET / HTTP/1.1\r\nHost: mill\r\n{headers}"),
        format!("HTTP/1.1 101 Switching Protocols\r\n{headers}"),
    )
}

/// RFC 6455, 5.2.
fn websocket(n: u8) -> Turns {
    let masked: Vec<u8> = b"grain".iter().map(|byte| byte ^ (n + 1)).collect();
    exchange(bytes![[0x81, 0x85], [n + 1; 4], masked], bytes![[0x81, 5], "flour"])
}

fn sip(n: u8) -> Turns {
    let offer = "v=0\r\ns=Order\r\nm=audio 4000 RTP/AVP 0\r\n";
    let headers = format!("Via: SIP/2.0/TCP wheel\r\nCall-ID: {n}\r\nCSeq: 1 INVITE\r\nContent-Length");
    exchange(
        format!(
            "INVITE sip:baker{n}@town.example SIP/2.0\r\nContent-Type: application/sdp\r\n{headers}: {}\r\n\r\n{offer}",
            offer.len()
        ),
        format!("SIP/2.0 486 Busy Here\r\n{headers}: 0\r\n\r\n"),
    )
}

fn pgsql(kind: u8, content: impl AsRef<[u8]>) -> Vec<u8> {
    bytes![[kind], counted(4, 4, content)]
}

fn pgsql_login() -> Turns {
    [
        exchange(counted(4, 4, "\0\x03\0\0user\0miller\0database\0store\0\0"), pgsql(b'R', [0, 0, 0, 3])),
        exchange(pgsql(b'p', "sesame\0"), bytes![pgsql(b'R', [0; 4]), pgsql(b'Z', "I")]),
    ]
    .concat()
}

fn pgsql_query(n: u8) -> Turns {
    exchange(
        pgsql(b'Q', format!("DELETE FROM sacks{n}\0")),
        bytes![pgsql(b'C', format!("DELETE {n}\0")), pgsql(b'Z', "I")],
    )
}

/// RFC 6143, 7.1 to 7.3, with a password.
fn rfb() -> Turns {
    let version = b"RFB 003.008\n";
    let pixels = [32, 24, 0, 1, 0, 255, 0, 255, 0, 255, 16, 8, 0, 0, 0, 0];
    let rest = [
        exchange(version, [1, 2]),
        exchange([2], [7; 16]),
        exchange([9; 16], [0; 4]),
        exchange([1], bytes![[3, 32, 2, 88], pixels, counted(4, 0, "mill")]),
    ];
    [vec![(Server, version.into())], rest.concat()].concat()
}

/// A file is looked up and read (RFC 5531, 9, and RFC 1813, 3.3).
fn nfs(n: u8) -> Turns {
    let words = |words: &[u32]| words.iter().flat_map(|word| word.to_be_bytes()).collect::<Vec<u8>>();
    let opaque = |content: &[u8]| bytes![counted(4, 0, content), [0; 3][..content.len().wrapping_neg() % 4]];
    let record = |content: Vec<u8>| bytes![[0x80], counted(3, 0, content)];
    let call = |procedure: u32, arguments: Vec<u8>, results: Vec<u8>| {
        let id = u32::from(n) << 8 | procedure;
        exchange(
            record(bytes![words(&[id, 0, 2, 100_003, 3, procedure, 0, 0, 0, 0]), arguments]),
            record(bytes![words(&[id, 1, 0, 0, 0, 0, 0]), results]),
        )
    };
    let handle = opaque(&[n + 1; 8]);
    [
        call(3, bytes![opaque(&[0; 8]), opaque(format!("flour{n}.txt").as_bytes())], bytes![handle, [0; 8]]),
        call(6, bytes![handle, words(&[0, 0, 4096])], bytes![words(&[0, 10, 1]), opaque(b"fine flour")]),
    ]
    .concat()
}

/// RFC 1350, from a server that answers on its own port.
fn tftp(n: u8) -> Turns {
    let request = exchange(format!("\0\x01flour{n}.txt\0octet\0"), b"\0\x03\0\x01fine flour");
    [request, vec![(Client, vec![0, 4, 0, 1])]].concat()
}

/// RFC 3416, 3.
fn snmp(n: u8) -> Turns {
    let message = |tag: u8| {
        let bindings = der(0x30, der(0x30, bytes![der(6, [0x2B, 6, 1, 2, 1, 1, 5, n]), [5, 0]]));
        der(
            0x30,
            bytes![
                der(2, [1]),
                der(4, "sesame"),
                der(tag, bytes![der(2, [n]), der(2, [0]), der(2, [0]), bindings])
            ],
        )
    };
    exchange(message(0xA0), message(0xA2))
}

/// IKE_SA_INIT with one proposal: AES in CBC mode, and group 14 (RFC 7296, 3.1 and 3.3).
fn ike(n: u8) -> Turns {
    let transforms = [3, 0, 0, 8, 1, 0, 0, 12, 0, 0, 0, 8, 4, 0, 0, 14];
    let proposal = bytes![[0, 0], counted(2, 4, bytes![[1, 1, 0, 2], transforms])];
    let message = |responder: u8, flags: u8| {
        let payload = bytes![[0, 0], counted(2, 4, &proposal)];
        bytes![[n + 1; 8], [responder; 8], [33, 0x20, 34, flags], [0; 4], counted(4, 28, payload)]
    };
    exchange(message(0, 0x08), message(7, 0x20))
}
