//! The AEAD cipher suites, and the keys that protect one direction's records with them.

use aes::{Aes128, Aes256};
use aes_gcm::AesGcm;
use aes_gcm::aead::array::typenum::{U8, U12, U16};
use aes_gcm::aead::{AeadInOut, KeyInit};
use aria::{Aria128, Aria256};
use camellia::{Camellia128, Camellia256};
use ccm::Ccm;
use chacha20poly1305::ChaCha20Poly1305;
use flowmill_core::Direction;
use hkdf::Hkdf;
use hkdf::hmac::{EagerHash, Hmac, Mac};
use sha2::{Sha256, Sha384};

use super::keys::{Random, Secret};
use crate::tls::derive::expand_label;
use crate::tls::record::HEADER;

const NONCE: usize = 12;
/// In TLS 1.2, GCM and CCM take this much of the nonce from the key block, and the rest from each record.
const SALT: usize = 4;

trait Cipher: Send {
    /// Decrypts `text` and takes its tag off, if that is right.
    fn open(&self, nonce: [u8; NONCE], associated: &[u8], text: &mut Vec<u8>) -> bool;
}

impl<A: AeadInOut<NonceSize = U12> + Send> Cipher for A {
    fn open(&self, nonce: [u8; NONCE], associated: &[u8], text: &mut Vec<u8>) -> bool {
        self.decrypt_in_place(&nonce.into(), associated, text).is_ok()
    }
}

#[derive(Clone, Copy)]
pub(super) struct Suite {
    new_cipher: fn(&[u8]) -> Option<Box<dyn Cipher>>,
    key_len: usize,
    tag_len: usize,
    has_sha384: bool,
    /// Whether a record of TLS 1.2 starts with a part of its nonce.
    has_explicit_nonce: bool,
}

impl Suite {
    /// The suite with this number in IANA's registry, if its cipher is an AEAD.
    pub(super) fn numbered(number: u16) -> Option<Self> {
        // Most families list each key exchange twice: with a key of 128 bits, and then with one of 256.
        let by_turns = |first: u16, pair: [Self; 2]| pair[usize::from((number - first) % 2)];
        let aes_gcm = Self::gcm::<AesGcm<Aes128, U12>, AesGcm<Aes256, U12>>();
        let ccm = [Self::of::<Ccm<Aes128, U16, U12>>(), Self::of::<Ccm<Aes256, U16, U12>>()];
        let short_ccm = [Self::of::<Ccm<Aes128, U8, U12>>(), Self::of::<Ccm<Aes256, U8, U12>>()];
        Some(match number {
            // RFC 5288 and 5487.
            0x009C..=0x00AD => by_turns(0x009C, aes_gcm),
            // RFC 5289, 8446 and 8442.
            0xC02B..=0xC032 | 0x1301 | 0x1302 | 0xD001 | 0xD002 => by_turns(0x1301, aes_gcm),
            // RFC 7905.
            0xCCA8..=0xCCAE | 0x1303 => Self { has_explicit_nonce: false, ..Self::of::<ChaCha20Poly1305>() },
            // RFC 6655 and 7251.
            0xC09C..=0xC09F | 0xC0A4..=0xC0A7 | 0xC0AC | 0xC0AD => by_turns(0xC09C, ccm),
            0xC0A0..=0xC0A3 | 0xC0A8..=0xC0AB | 0xC0AE | 0xC0AF => by_turns(0xC0A0, short_ccm),
            0x1304 | 0xD005 => ccm[0],
            0x1305 | 0xD003 => short_ccm[0],
            // RFC 6209.
            0xC050..=0xC063 | 0xC06A..=0xC06F => {
                by_turns(0xC050, Self::gcm::<AesGcm<Aria128, U12>, AesGcm<Aria256, U12>>())
            }
            // RFC 6367.
            0xC07A..=0xC093 => {
                by_turns(0xC07A, Self::gcm::<AesGcm<Camellia128, U12>, AesGcm<Camellia256, U12>>())
            }
            _ => return None,
        })
    }

    fn of<A: AeadInOut<NonceSize = U12> + KeyInit + Send + 'static>() -> Self {
        Self {
            new_cipher: |key| Some(Box::new(A::new_from_slice(key).ok()?)),
            key_len: A::key_size(),
            tag_len: size_of::<aes_gcm::aead::Tag<A>>(),
            has_sha384: false,
            has_explicit_nonce: true,
        }
    }

    /// With GCM, the longer key goes with the longer hash.
    fn gcm<Short, Long>() -> [Self; 2]
    where
        Short: AeadInOut<NonceSize = U12> + KeyInit + Send + 'static,
        Long: AeadInOut<NonceSize = U12> + KeyInit + Send + 'static,
    {
        [Self::of::<Short>(), Self { has_sha384: true, ..Self::of::<Long>() }]
    }

    fn expand(&self, secret: &[u8], label: &str, out: &mut [u8]) -> Option<()> {
        if self.has_sha384 {
            expand_label(&Hkdf::<Sha384>::from_prk(secret).ok()?, &[label, ""], out)
        } else {
            expand_label(&Hkdf::<Sha256>::from_prk(secret).ok()?, &[label, ""], out)
        }
    }

    /// The secret that follows a KeyUpdate (RFC 8446, 7.2).
    pub(super) fn updated(&self, secret: &Secret) -> Option<Secret> {
        let mut next = secret.clone();
        self.expand(secret, "traffic upd", &mut next).map(|()| next)
    }

    /// RFC 8446, 7.3.
    pub(super) fn key_from_traffic_secret(&self, secret: &[u8]) -> Option<RecordKey> {
        let mut key = vec![0; self.key_len];
        let mut iv = [0; NONCE];
        self.expand(secret, "key", &mut key)?;
        self.expand(secret, "iv", &mut iv)?;
        Some(RecordKey { cipher: (self.new_cipher)(&key)?, iv, suite: *self, is_tls13: true })
    }

    /// RFC 5246, 6.3.
    pub(super) fn key_from_master_secret(
        &self,
        secret: &[u8],
        [client, server]: &[Random; 2],
        direction: Direction,
    ) -> Option<RecordKey> {
        let iv_len = if self.has_explicit_nonce { SALT } else { NONCE };
        let prf = if self.has_sha384 { prf::<Sha384> } else { prf::<Sha256> };
        let block =
            prf(secret, &[b"key expansion", &server[..], client].concat(), 2 * (self.key_len + iv_len))?;
        let (keys, ivs) = block.split_at(2 * self.key_len);
        let place = usize::from(direction == Direction::ToClient);
        let mut iv = [0; NONCE];
        iv[..iv_len].copy_from_slice(ivs.chunks(iv_len).nth(place)?);
        let cipher = (self.new_cipher)(keys.chunks(self.key_len).nth(place)?)?;
        Some(RecordKey { cipher, iv, suite: *self, is_tls13: false })
    }
}

/// At least `len` bytes of P_hash (RFC 5246, 5).
fn prf<H: EagerHash>(secret: &[u8], seed: &[u8], len: usize) -> Option<Vec<u8>> {
    let keyed = Hmac::<H>::new_from_slice(secret).ok()?;
    let mut chain = seed.to_vec();
    let mut out: Vec<u8> = Vec::new();
    while out.len() < len {
        chain = keyed.clone().chain_update(&chain).finalize().into_bytes().to_vec();
        out.extend(keyed.clone().chain_update(&chain).chain_update(seed).finalize().into_bytes());
    }
    Some(out)
}

pub(super) struct RecordKey {
    cipher: Box<dyn Cipher>,
    iv: [u8; NONCE],
    suite: Suite,
    is_tls13: bool,
}

impl RecordKey {
    /// Decrypts a whole record into `plain`, and returns the type of its content. That fails unless it has this key
    /// and this sequence number.
    pub(super) fn open(&self, record: &[u8], number: u64, plain: &mut Vec<u8>) -> Option<u8> {
        let (header, mut sealed) = record.split_first_chunk::<HEADER>()?;
        let counter: [u8; NONCE - SALT] = if self.suite.has_explicit_nonce && !self.is_tls13 {
            sealed.split_off(..NONCE - SALT)?.try_into().ok()?
        } else {
            number.to_be_bytes()
        };
        let mut nonce = self.iv;
        nonce[SALT..].iter_mut().zip(counter).for_each(|(byte, counted)| *byte ^= counted);
        sealed.clone_into(plain);
        if self.is_tls13 {
            self.cipher.open(nonce, header, plain).then_some(())?;
            // The type follows the content, and zeros pad both (RFC 8446, 5.2).
            plain.truncate(plain.iter().rposition(|&byte| byte != 0)? + 1);
            return plain.pop();
        }
        // RFC 5246, 6.2.3.3.
        let mut associated = [0; 13];
        associated[..8].copy_from_slice(&number.to_be_bytes());
        associated[8..11].copy_from_slice(&header[..3]);
        associated[11..]
            .copy_from_slice(&(sealed.len().checked_sub(self.suite.tag_len)? as u16).to_be_bytes());
        self.cipher.open(nonce, &associated, plain).then_some(header[0])
    }
}
