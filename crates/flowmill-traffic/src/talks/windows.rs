//! The protocols of a Windows domain.

use super::{Talk, Turns, bytes, counted, der, exchange, len_le};

pub(super) fn talks() -> Vec<Talk> {
    vec![
        Talk::udp("dhcp", 67, dhcp),
        Talk::tcp("krb5", 88, kerberos(9), kerberos),
        Talk::tcp("smb", 445, smb_login(), smb_download),
        Talk::tcp("dcerpc", 135, dcerpc_bind(), dcerpc_call),
        Talk::tcp("ldap", 389, ldap_bind(), ldap_delete),
        Talk::tcp("rdp", 3389, rdp(), |_| Vec::new()),
    ]
}

/// RFC 2131, 2.
fn dhcp(n: u8) -> Turns {
    let message = |op: u8, assigned: [u8; 4], options: &[u8]| {
        let addresses = bytes![[0; 4], assigned, [0; 8], [2, 0, 0, 0, 0, n], [0; 202]];
        bytes![[op, 1, 6, 0, 0, 0, 1, n, 0, 0, 0, 0], addresses, [99, 130, 83, 99], options, [255]]
    };
    exchange(
        message(1, [0; 4], b"\x35\x01\x03\x0c\x05wheel"),
        message(2, [10, 0, 0, 50 + n], b"\x35\x01\x05\x33\x04\0\0\x0e\x10\x03\x04\x0a\0\0\x02"),
    )
}

/// An AS-REQ, and the error that asks for pre-authentication (RFC 4120, 5.4.1 and 5.9.1).
fn kerberos(n: u8) -> Turns {
    let field = |number: u8, value: Vec<u8>| der(0xA0 + number, value);
    let integer = |number: u8, value: u8| field(number, der(2, [value]));
    let time = |number: u8| field(number, der(0x18, "20260101000000Z"));
    let realm = |number: u8| field(number, der(0x1B, "MILL.EXAMPLE"));
    let name = |number: u8, text: &str| {
        field(number, der(0x30, bytes![integer(0, 1), field(1, der(0x30, der(0x1B, text)))]))
    };
    let ciphers = field(8, der(0x30, der(2, [18])));
    let body = bytes![
        field(0, der(3, [0; 5])),
        name(1, &format!("miller{n}")),
        realm(2),
        name(3, "krbtgt"),
        time(5),
        integer(7, n),
        ciphers
    ];
    let request = bytes![integer(1, 5), integer(2, 10), field(4, der(0x30, body))];
    let error = bytes![
        integer(0, 5),
        integer(1, 30),
        time(4),
        integer(5, n),
        integer(6, 25),
        realm(9),
        name(10, "krbtgt")
    ];
    exchange(counted(4, 0, der(0x6A, der(0x30, request))), counted(4, 0, der(0x7E, der(0x30, error))))
}

fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

/// MS-SMB2, 2.2.1.2.
fn smb(command: u8, id: u8, request: Vec<u8>, response: Vec<u8>) -> Turns {
    let message = |flags: u8, body: Vec<u8>| {
        let start = bytes![b"\xFESMB\x40\0", [0; 6], [command, 0, 1, 0, flags], [0; 7], [id], [0; 11]];
        counted(4, 0, bytes![start, [1, 0, 0, 0, 7], [0; 23], body])
    };
    exchange(message(0, request), message(1, response))
}

/// A session's setup with NTLM's last message (MS-NLMP, 2.2.1.3), and the connection to a share.
fn smb_login() -> Turns {
    let place = |offset: u8, len: u8| [len, 0, len, 0, offset, 0, 0, 0];
    let places =
        [place(72, 0), place(72, 0), place(72, 8), place(80, 12), place(92, 10), place(102, 0)].concat();
    let ntlm = bytes![b"NTLMSSP\0\x03\0\0\0", places, [1, 0, 0, 0], [0; 8], utf16("MILLmillerWHEEL")];
    let share = utf16(r"\\mill\store");
    [
        smb(1, 1, bytes![[25, 0], [0; 10], [88, 0], len_le(&ntlm), [0; 8], ntlm], bytes![[9], [0; 8]]),
        smb(3, 2, bytes![[9, 0, 0, 0, 72, 0], len_le(&share), share], bytes![[16, 0, 1], [0; 13]]),
    ]
    .concat()
}

/// A file is opened, read and closed. Its second half is read first.
fn smb_download(n: u8) -> Turns {
    let name = utf16(&format!("flour{n}.txt"));
    let handle = [n + 1; 16];
    let id = 10 + 4 * n;
    let read = |id: u8, offset: u8, data: &str| {
        let request = bytes![[49, 0, 0, 0, 5, 0, 0, 0, offset], [0; 7], handle, [0; 17]];
        smb(8, id, request, bytes![[17, 0, 80, 0], len_le(data), [0; 10], data])
    };
    let create = bytes![[57], [0; 35], [1], [0; 7], [120, 0], len_le(&name), [0; 8], name];
    [
        smb(5, id, create, bytes![[89], [0; 47], [10], [0; 15], handle, [0; 8]]),
        read(id + 1, 5, "flour"),
        read(id + 2, 0, "fine "),
        smb(6, id + 3, bytes![[24], [0; 7], handle], bytes![[60], [0; 59]]),
    ]
    .concat()
}

/// C706, 12.6.3.1.
fn dcerpc(kind: u8, call: u8, body: Vec<u8>) -> Vec<u8> {
    bytes![[5, 0, kind, 3, 0x10, 0, 0, 0, 16 + body.len() as u8, 0, 0, 0, call, 0, 0, 0], body]
}

fn dcerpc_bind() -> Turns {
    let sizes = [0xB8, 0x10, 0xB8, 0x10, 0, 0, 0, 0];
    let interface: Vec<u8> = (1..=16).collect();
    let syntax = bytes![[4; 16], [2, 0, 0, 0]];
    exchange(
        dcerpc(11, 1, bytes![sizes, [1, 0, 0, 0, 0, 0, 1, 0], interface, [3, 0, 0, 0], syntax]),
        dcerpc(12, 1, bytes![sizes, b"\x04\x00135\0\0\0", [1, 0, 0, 0], [0; 4], syntax]),
    )
}

fn dcerpc_call(n: u8) -> Turns {
    exchange(
        dcerpc(0, n + 2, bytes![[5, 0, 0, 0, 0, 0, n, 0], "grain"]),
        dcerpc(2, n + 2, bytes![[5], [0; 7], "flour"]),
    )
}

/// RFC 4511, 4.1.1.
fn ldap(id: u8, request: Vec<u8>, response_tag: u8) -> Turns {
    let message = |operation: Vec<u8>| der(0x30, bytes![der(2, [id]), operation]);
    exchange(message(request), message(der(response_tag, [0x0A, 1, 0, 4, 0, 4, 0])))
}

fn ldap_bind() -> Turns {
    ldap(1, der(0x60, bytes![der(2, [3]), der(4, "cn=miller"), der(0x80, "sesame")]), 0x61)
}

fn ldap_delete(n: u8) -> Turns {
    ldap(n + 2, der(0x4A, format!("cn=sack{n}")), 0x6B)
}

/// MS-RDPBCGR, 2.2.1.1 and 2.2.1.2.
fn rdp() -> Turns {
    let packet =
        |code: u8, data: Vec<u8>| bytes![[3, 0], counted(2, 4, counted(1, 0, bytes![[code], [0; 5], data]))];
    exchange(
        packet(0xE0, bytes!["Cookie: mstshash=miller\r\n", [1, 0, 8, 0, 3, 0, 0, 0]]),
        packet(0xD0, vec![2, 0, 8, 0, 2, 0, 0, 0]),
    )
}
