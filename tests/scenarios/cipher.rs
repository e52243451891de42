//! The cipher.

use aes::cipher::{BlockCipherEncrypt, KeyInit};
use flowmill::modules::Cipher;
use flowmill_traffic::Sender::{Client, Server};
use flowmill_traffic::wire::{ACK, SYN, fragments};
use flowmill_traffic::{Frame, Tcp, datagram};

use crate::inline::Middlebox;
use crate::support::{Seen, engine, mangled, turns};

const KEY: [u8; 32] = [7; 32];

fn through(frames: Vec<Frame>) -> Vec<Frame> {
    Middlebox::with(Cipher::new(&KEY)).forward(frames)
}

/// The first keys from 10.0.0.1:40000 to 10.0.0.2:7, as docs/wire.md defines them.
fn keys(transport: u8, base: u32) -> [[u8; 32]; 3] {
    let mapped = |last: u8| [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xFF, 0xFF, 10, 0, 0, last];
    let info = [&[transport][..], &mapped(1), &mapped(2), &[0x9C, 0x40, 0, 7], &base.to_be_bytes()].concat();
    let mut keys = [[0; 32]; 3];
    hkdf::Hkdf::<sha2::Sha256>::new(Some(b"flowmill cipher 1"), &KEY)
        .expand(&info, keys.as_flattened_mut())
        .unwrap();
    keys
}

fn block(counter: u128) -> [u8; 16] {
    let mut block = counter.to_be_bytes().into();
    aes::Aes256::new(&keys(6, 1001)[0].into()).encrypt_block(&mut block);
    block.into()
}

/// The cipher alone, for traffic that no inline engine would get.
fn unguarded() -> Middlebox {
    let builder = engine().normalise_tcp(false).fail_open(flowmill::Limit::Reassembly, true);
    Middlebox::new(builder.module(|_| Cipher::new(&KEY)))
}

#[test]
fn the_key_stream_is_the_documented_one_even_after_sequence_numbers_wrap() {
    let mut tcp = Tcp::open(7);
    for offset in (0..12).map(|step| step << 29) {
        tcp.segment(Client, offset + 3, ACK, [0; 29]);
    }
    let out = unguarded().forward(tcp.take());
    assert_eq!(out.len(), 15);
    for (step, frame) in (0..).zip(&out[3..]) {
        assert_eq!(frame[54..], [0, 1].map(|next| block((step << 25) + next)).as_flattened()[3..]);
    }
}

#[test]
fn a_datagram_is_the_documented_involution_of_hctr2() {
    let wide = hctr2_rs::Hctr2_256::new(&keys(17, 0)[0]);
    let [mut middle, mut expected] = [[0; 40]; 2];
    wide.encrypt(&[5; 40], &[0, 0], &mut middle).unwrap();
    middle[0] ^= 1;
    wide.decrypt(&middle, &[0, 0], &mut expected).unwrap();
    assert_eq!(through(vec![datagram(Client, 7, [5; 40])])[0][42..], expected);
}

#[test]
fn datagrams_of_any_length_share_no_key_stream() {
    for len in (1..=40).chain([1400]) {
        let plain: Vec<Frame> =
            (0..64).map(|first| datagram(Client, 7, [&[first][..], &vec![0; len - 1]].concat())).collect();
        let hidden = through(plain.clone());
        let difference = |(plain, hidden): (&Frame, &Frame)| plain[41 + len] ^ hidden[41 + len];
        let differences: std::collections::HashSet<u8> = plain.iter().zip(&hidden).map(difference).collect();
        assert!(differences.len() > 16, "{len}");
        assert_eq!(through(hidden), plain, "{len}");
    }
}

#[test]
fn a_retransmission_with_other_bytes_reveals_nothing() {
    let hidden = through(Tcp::open(7).client("secret").segment(Client, 0, ACK, [0; 6]).take());
    assert_eq!(hidden[3], hidden[4]);
}

#[test]
fn an_icmp_error_quotes_no_plain_text() {
    use flowmill_traffic::wire::{checksum, ethernet, ip};
    let quoted = &datagram(Client, 7, "secret")[14..];
    let message = [&[3, 3][..], &checksum(&[&[3, 3], quoted]), &[0; 4], quoted].concat();
    let out = through(vec![ethernet(&ip([10, 0, 0, 2].into(), [10, 0, 0, 1].into(), 1, &message))]);
    assert_eq!(out[0][42..], [&quoted[..26], &[0; 8]].concat());
    assert_eq!(through(out.clone()), out);
}

#[cfg(unix)]
#[test]
fn a_key_that_others_can_read_is_refused() {
    use std::os::unix::fs::PermissionsExt;
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "5a".repeat(32)).unwrap();
    for (mode, is_refused) in [(0o600, false), (0o400, false), (0o640, true), (0o604, true)] {
        std::fs::set_permissions(&file, PermissionsExt::from_mode(mode)).unwrap();
        let refusal = Cipher::from_file(&file).err().map(|error| error.to_string());
        assert_eq!(refusal.is_some_and(|text| text.contains("chmod 600")), is_refused, "{mode:o}");
    }
}

#[test]
fn a_second_cipher_restores_any_cut_of_a_connection() {
    let turns = turns(&[
        &[b">".as_slice(), &b"secret ".repeat(90)].concat(),
        &[b"<".as_slice(), &b"secret ".repeat(200)].concat(),
    ]);
    let whole = Seen::frames(mangled(7, &turns, 0)).streams;
    for seed in 0..30 {
        let plain = mangled(7, &turns, seed);
        let hidden = unguarded().forward(plain.clone());
        assert!(!Middlebox::new(engine()).verdicts(hidden.clone()).contains('-'));
        let streams = Seen::frames(hidden.clone()).streams.remove(0);
        assert!(
            streams
                .iter()
                .zip(&whole[0])
                .all(|(stream, whole)| stream.chars().count() == whole.len() && !stream.contains("secret"))
        );
        assert!(!streams[1].starts_with(&streams[0].chars().take(8).collect::<String>()));
        assert_eq!(unguarded().forward(hidden), plain);
    }
}

#[test]
fn datagrams_and_their_fragments_come_back_too() {
    let plain = [
        vec![datagram(Client, 7, "secret"), datagram(Server, 7, "secret")],
        fragments(&datagram(Client, 7, [0; 200]), 3, 64),
    ]
    .concat();
    let hidden = through(plain.clone());
    assert!(
        hidden.iter().zip(&plain).all(|(hidden, plain)| hidden[42..] != plain[42..])
            && hidden[0][42..] != hidden[1][42..]
    );
    assert_eq!(through(hidden), plain);
}

#[test]
fn each_connection_on_the_same_ports_has_its_own_keys() {
    let connection =
        |number| Tcp::midstream(7).numbers(number, number).handshake().client([0; 20]).close().take();
    let hidden = through([connection(1), connection(900_000)].concat());
    assert_ne!(hidden[3][54..], hidden[10][54..]);
}

#[test]
fn both_ciphers_follow_the_syn_that_was_answered() {
    let mut tcp = Tcp::midstream(7);
    tcp.segment(Client, -1, SYN, "")
        .segment(Client, 500_000, SYN, "")
        .segment(Server, -1, SYN | ACK, "")
        .client("secret");
    let mut plain = tcp.take();
    let mut hidden = through(plain.clone());
    // The second SYN is lost between the two.
    (_, _) = (plain.remove(1), hidden.remove(1));
    assert_eq!(through(hidden), plain);
}

#[test]
fn data_without_a_handshake_is_dropped_and_not_sent_in_the_clear() {
    let mut middlebox = Middlebox::with(Cipher::new(&KEY));
    assert!(middlebox.forward(Tcp::midstream(7).client("secret").take()).is_empty());
    assert_eq!(middlebox.dropped(), [("cipher", 1)]);
}
