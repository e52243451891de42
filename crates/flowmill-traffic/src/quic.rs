//! The Initial packets of QUIC.

use aes::cipher::BlockCipherEncrypt;
use aes_gcm::{AeadInOut, KeyInit};
use hex_literal::hex;
use hkdf::Hkdf;

/// The number of version 2.
pub const VERSION_2: u32 = 0x6B33_43CF;

fn counted(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    [&[bytes.as_ref().len() as u8], bytes.as_ref()].concat()
}

fn expand<const N: usize>(secret: &Hkdf<sha2::Sha256>, label: &str) -> [u8; N] {
    let mut out = [0; N];
    secret.expand(&[&[0, N as u8][..], &counted(format!("tls13 {label}")), &[0]].concat(), &mut out).unwrap();
    out
}

fn varint(value: usize) -> [u8; 2] {
    (0x4000 | value as u16).to_be_bytes()
}

/// A CRYPTO frame.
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
        &counted(destination),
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
