//! QUIC. The recordings show that the keys agree with a real implementation's.

use aes::cipher::BlockCipherEncrypt;
use aes_gcm::{AeadInOut, KeyInit};
use flowmill_traffic::Sender::{Client, Server};
use flowmill_traffic::datagram;
use hex_literal::hex;
use hkdf::Hkdf;

use crate::support::{Seen, counted};
use crate::tls::client_hello;

const VERSION_2: u32 = 0x6B33_43CF;
const ID: &[u8] = b"12345678";

fn expand<const N: usize>(secret: &Hkdf<sha2::Sha256>, label: &str) -> [u8; N] {
    let mut out = [0; N];
    secret
        .expand(&[&[0, N as u8][..], &counted(1, format!("tls13 {label}")), &[0]].concat(), &mut out)
        .unwrap();
    out
}

fn varint(value: usize) -> [u8; 2] {
    (0x4000 | value as u16).to_be_bytes()
}

pub fn crypto(offset: usize, bytes: &[u8]) -> Vec<u8> {
    [&[6][..], &varint(offset), &varint(bytes.len()), bytes].concat()
}

/// A client's Initial to `destination`, with the keys of `keyed_by` (RFC 9001, 5; RFC 9369, 3).
pub fn initial(version: u32, keyed_by: &[u8], destination: &[u8], frames: &[u8]) -> Vec<u8> {
    let (salt, prefix, first) = match version {
        1 => (hex!("38762cf7f55934b34d179ae6a4c80cadccbb7f0a"), "quic", 0xC1),
        VERSION_2 => (hex!("0dede3def700a6db819381be6e269dcbf9bd2ed9"), "quicv2", 0xD1),
        _ => (hex!("afbfec289993d24c9e9786f19c6111e04390a899"), "quic", 0xC1),
    };
    let secret = Hkdf::from_prk(&expand::<32>(&Hkdf::new(Some(&salt), keyed_by), "client in")).unwrap();
    let mut payload = [frames, &[0; 30]].concat();
    let mut header = [
        &[first][..],
        &version.to_be_bytes(),
        &counted(1, destination),
        &[0, 0],
        &varint(payload.len() + 18),
        &[0, 7],
    ]
    .concat();
    let mut nonce = expand::<12>(&secret, &format!("{prefix} iv"));
    nonce[11] ^= 7;
    let cipher = aes_gcm::Aes128Gcm::new(&expand::<16>(&secret, &format!("{prefix} key")).into());
    let tag = cipher.encrypt_inout_detached(&nonce.into(), &header, (&mut payload[..]).into()).unwrap();
    let mut mask = (*payload[2..].first_chunk::<16>().unwrap()).into();
    aes::Aes128::new(&expand::<16>(&secret, &format!("{prefix} hp")).into()).encrypt_block(&mut mask);
    header[0] ^= mask[0] & 0x0F;
    header.iter_mut().rev().zip([mask[2], mask[1]]).for_each(|(byte, mask)| *byte ^= mask);
    [&header, &payload, &tag[..]].concat()
}

fn hellos(datagrams: &[Vec<u8>]) -> Vec<String> {
    Seen::frames(datagrams.iter().map(|bytes| datagram(Client, 7001, bytes)))
        .values("quic", &["/quic/version", "/quic/sni", "/quic/ja4"])
}

#[test]
fn each_version_has_its_own_keys() {
    for (version, name) in [(1, "1"), (VERSION_2, "6b3343cf"), (0xFF00_001D, "ff00001d")] {
        let packet = initial(version, ID, ID, &crypto(0, &client_hello("mill.example")));
        assert_eq!(hellos(&[packet]), [format!("{name} mill.example q13d0206h2_c1929292aa6b_1c0340dc273e")]);
    }
}

#[test]
fn frames_come_in_any_order_over_several_packets() {
    let hello = client_hello("mill.example");
    let piece = |start: usize, end: usize| crypto(start, &hello[start..end]);
    let first = initial(1, ID, ID, &[piece(90, hello.len()), vec![0, 0, 1], piece(10, 30)].concat());
    // After the server's answer the client takes up its id, and keeps the keys.
    let second = initial(1, ID, b"other", &[hex!("02 00 00 00 00").into(), piece(20, 95)].concat());
    let whole = hellos(&[initial(1, ID, ID, &piece(0, hello.len()))]);
    assert_eq!(
        hellos(&[first.clone(), first, [second, initial(1, ID, b"other", &piece(0, 10))].concat()]),
        whole
    );
}

#[test]
fn a_retry_starts_anew_with_other_keys() {
    let (old, new) = (client_hello("old.example"), client_hello("new.example"));
    let retry = [&hex!("f0 00000001 00")[..], &counted(1, "retried!"), b"token", &[0; 16]].concat();
    let seen = Seen::frames([
        datagram(Client, 443, initial(1, ID, ID, &crypto(0, &old[..80]))),
        datagram(Server, 443, retry),
        datagram(Client, 443, initial(1, b"retried!", b"retried!", &crypto(0, &new))),
    ]);
    assert_eq!(seen.values("quic", &["/quic/sni"]), ["new.example"]);
}

#[test]
fn a_packet_that_fails_authentication_gives_only_the_version() {
    let mut packet = initial(1, ID, ID, &crypto(0, &client_hello("mill.example")));
    packet[60] ^= 1;
    assert_eq!(hellos(&[packet]), ["1 - -"]);
}

#[test]
fn googles_early_hello_is_in_the_clear() {
    let hello = b"CHLO\x02\0\0\0PAD\0\x02\0\0\0SNI\0\x0e\0\0\0--mill.example";
    assert_eq!(
        hellos(&[[b"\x09", ID, b"Q043\x01", &[0x5A; 12], b"\xa0\x01\0\x26", hello].concat()]),
        ["Q043 mill.example -"]
    );
}
