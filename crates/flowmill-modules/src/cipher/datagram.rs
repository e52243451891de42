//! Encrypting a datagram as one block, so that each bit of the result depends on all of it.
//!
//! A cipher may not know whether it is the one that encrypts or the one that decrypts, so the same operation
//! must do both. It is a permutation, a flip of one bit, and the inverse permutation, which gives a pseudorandom
//! involution (Naor and Reingold, "Constructing pseudo-random permutations with a prescribed structure", 2002).

use aes::Aes256;
use aes::cipher::{BlockCipherEncrypt, KeyInit};
use fpe::ff1::{BinaryNumeralString, FF1};
use hctr2_rs::Hctr2_256;

/// Far more than the 16 bits of its largest domain need, even against one who knows half of that domain.
const SWAP_ROUNDS: u16 = 384;

/// A key for each scheme, as one direction of a flow has them.
pub(super) type Keys = [[u8; 32]; 3];

pub(super) struct DatagramCipher {
    wide: Hctr2_256,
    /// Short datagrams are rare, so their keys are expanded when they come.
    short_key: [u8; 32],
    tiny_key: [u8; 32],
}

impl DatagramCipher {
    pub(super) fn new([wide_key, short_key, tiny_key]: Keys) -> Self {
        Self { wide: Hctr2_256::new(&wide_key), short_key, tiny_key }
    }

    /// Encrypts or decrypts `payload`. It fails only if a scheme refuses a length that it is specified for.
    pub(super) fn apply(&self, tweak: [u8; 2], payload: &mut [u8], scratch: &mut Vec<u8>) -> Option<()> {
        match payload.len() {
            0 => {}
            1..=2 => swap_or_not(&Aes256::new(&self.tiny_key.into()), tweak, payload),
            // NIST SP 800-38G asks for a domain of at least a million.
            3..=15 => {
                let ff1: FF1<Aes256> = FF1::new(&self.short_key, 2).ok()?;
                let mut middle =
                    ff1.encrypt(&tweak, &BinaryNumeralString::from_bytes_le(payload)).ok()?.to_bytes_le();
                middle[0] ^= 1;
                let result = ff1.decrypt(&tweak, &BinaryNumeralString::from_bytes_le(&middle)).ok()?;
                payload.copy_from_slice(&result.to_bytes_le());
            }
            len => {
                scratch.resize(len, 0);
                self.wide.encrypt(payload, &tweak, scratch).ok()?;
                scratch[0] ^= 1;
                self.wide.decrypt(scratch, &tweak, payload).ok()?;
            }
        }
        Some(())
    }
}

/// The involution for one or two bytes, from the shuffle of Hoang, Morris and Rogaway ("An enciphering scheme
/// based on a card shuffle", 2012). Each round is its own inverse.
fn swap_or_not(aes: &Aes256, tweak: [u8; 2], payload: &mut [u8]) {
    let len = payload.len();
    let random = |purpose: u8, round: u16, value: u16| {
        let mut block: [u8; 16] = [0; 16];
        block[..8].copy_from_slice(
            [[purpose, len as u8], tweak, round.to_be_bytes(), value.to_be_bytes()].as_flattened(),
        );
        let mut block = block.into();
        aes.encrypt_block(&mut block);
        u16::from_be_bytes([block[0], block[1]])
    };
    let shuffle = |value: u16, round: u16| {
        let partner = value ^ random(0, round, 0) >> (16 - 8 * len);
        if random(1, round, value.max(partner)) & 1 == 1 { partner } else { value }
    };
    let value = payload.iter().fold(0, |value: u16, &byte| value << 8 | u16::from(byte));
    let middle = (0..SWAP_ROUNDS).fold(value, shuffle) ^ 1;
    let result = (0..SWAP_ROUNDS).rev().fold(middle, shuffle);
    payload.copy_from_slice(&result.to_be_bytes()[2 - len..]);
}
