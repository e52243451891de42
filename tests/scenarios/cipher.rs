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

/// A block of the key stream from 10.0.0.1:40000 to 10.0.0.2:7, as docs/wire.md defines it.
fn block(transport: u8, base: u32, counter: u128) -> [u8; 16] {
    let mapped = |last: u8| [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xFF, 0xFF, 10, 0, 0, last];
    let (info, mut key) = (
        [&[transport][..], &mapped(1), &mapped(2), &[0x9C, 0x40, 0, 7], &base.to_be_bytes()].concat(),
        [0; 32],
    );
    hkdf::Hkdf::<sha2::Sha256>::new(Some(b"flowmill cipher 1"), &KEY).expand(&info, &mut key).unwrap();
    let mut block = counter.to_be_bytes().into();
    aes::Aes256::new(&key.into()).encrypt_block(&mut block);
    block.into()
}

#[test]
fn the_key_stream_is_the_documented_one_even_after_sequence_numbers_wrap() {
    let mut tcp = Tcp::open(7);
    for offset in (0..12).map(|step| step << 29) {
        tcp.segment(Client, offset + 3, ACK, [0; 29]);
    }
    let out =
        Middlebox::new(engine().fail_open(flowmill::Limit::Reassembly, true).module(|_| Cipher::new(&KEY)))
            .forward(tcp.take());
    assert_eq!(out.len(), 15);
    for (step, frame) in (0..).zip(&out[3..]) {
        assert_eq!(frame[54..], [0, 1].map(|next| block(6, 1001, (step << 25) + next)).as_flattened()[3..]);
    }
    let mut frame = datagram(Client, 7, [0; 16]);
    frame[19] = 9;
    assert_eq!(through(vec![frame])[0][42..], block(17, 0, 9 << 96 | 16 << 64));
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
        let hidden = through(plain.clone());
        assert!(!Middlebox::new(engine().verify_checksums(true)).verdicts(hidden.clone()).contains('-'));
        let streams = Seen::frames(hidden.clone()).streams.remove(0);
        assert!(
            streams
                .iter()
                .zip(&whole[0])
                .all(|(stream, whole)| stream.chars().count() == whole.len() && !stream.contains("secret"))
        );
        assert!(!streams[1].starts_with(&streams[0].chars().take(8).collect::<String>()));
        assert_eq!(through(hidden), plain);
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
