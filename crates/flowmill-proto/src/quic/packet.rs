//! QUIC's versions and long headers, and taking the protection off an Initial packet (RFC 9000, 17.2 and
//! RFC 9001, 5).

use std::ops::Range;

use aes::Aes128;
use aes::cipher::BlockCipherEncrypt;
use aes_gcm::{AeadInOut, Aes128Gcm, KeyInit};
use flowmill_core::Direction;
use hex_literal::hex;
use hkdf::Hkdf;
use sha2::Sha256;

use crate::common::wire::{Reader, Short};
use crate::tls::derive::expand_label;

const VERSION_2: u32 = 0x6B33_43CF;
const VERSION_2_DRAFT: u32 = 0x709A_50C4;
pub(super) const MAX_ID: usize = 20;

/// `Q050`, `T051` and so on.
pub(super) fn is_google(version: u32) -> bool {
    matches!(version.to_be_bytes(), [b'Q' | b'T', b'0', b'0'..=b'9', b'0'..=b'9'])
}

/// The version in a long header, or in the header that Google used up to Q043.
pub(super) fn version(datagram: &[u8]) -> Option<u32> {
    match datagram.first()? {
        0x80.. => Reader(datagram).at(1).u32().ok(),
        flags if flags & 0x09 == 0x09 => {
            Reader(datagram).at(9).u32().ok().filter(|&version| is_google(version))
        }
        _ => None,
    }
}

pub(super) fn is_known(version: u32) -> bool {
    // The drafts, Facebook's, Microsoft's, and those that are reserved to force a negotiation.
    matches!(version, 1 | VERSION_2 | VERSION_2_DRAFT | 0xFF00_0001..=0xFF00_0022 | 0xFACE_B000..=0xFACE_B0FF | 0xABCD_0000..=0xABCD_000F)
        || is_google(version)
        || version & 0x0F0F_0F0F == 0x0A0A_0A0A && version >> 16 == version & 0xFFFF
}

fn salt(version: u32) -> Option<[u8; 20]> {
    Some(match version {
        1 | 0xFF00_0021 | 0xFF00_0022 => hex!("38762cf7f55934b34d179ae6a4c80cadccbb7f0a"),
        VERSION_2 => hex!("0dede3def700a6db819381be6e269dcbf9bd2ed9"),
        VERSION_2_DRAFT => hex!("a707c203a59b47184a1d62ca570406ea7ae3e5d3"),
        0xFF00_001D..=0xFF00_0020 => hex!("afbfec289993d24c9e9786f19c6111e04390a899"),
        0xFF00_0017..=0xFF00_001C | 0xFACE_B002..=0xFACE_B0FF => {
            hex!("c3eef712c72ebb5a11a7d2432bb46365bef9f502")
        }
        0xFF00_0016 | 0xFACE_B001 => hex!("7fbcdb0e7c66bbe9193a96cd21519ebd7a02644a"),
        0x5130_3530 => hex!("504574efd066fe2f9d945cfcdbd3a7f0d3b56b45"),
        0x5430_3530 => hex!("7ff579e5acd072915580304c43a2367c60488310"),
        0x5430_3531 => hex!("7a4edef4e7ccee5fa4506c19124fc8ccda6e033d"),
        _ => return None,
    })
}

/// RFC 9000, 16.
pub(super) fn varint(reader: &mut Reader<'_>) -> Result<u64, Short> {
    let first = reader.u8()?;
    Ok(reader
        .take((1 << (first >> 6)) - 1)?
        .iter()
        .fold((first & 0x3F).into(), |value, &byte| value << 8 | u64::from(byte)))
}

pub(super) fn counted<'a>(reader: &mut Reader<'a>) -> Result<&'a [u8], Short> {
    let len = varint(reader)?.try_into().or(Err(Short))?;
    reader.take(len)
}

const INITIAL: u8 = 0;
const RETRY: u8 = 3;

/// The type in a long header, as version 1 numbers them. Version 2 starts from 1.
fn packet_type(first: u8, version: u32) -> u8 {
    ((first >> 4) + if matches!(version, VERSION_2 | VERSION_2_DRAFT) { 3 } else { 0 }) & 3
}

/// The id of the client that a Retry or a negotiation of versions tells to start again.
pub(super) fn client_told_to_restart(datagram: &[u8]) -> Option<&[u8]> {
    let mut header = Reader(datagram);
    let (first, version) = (header.u8().ok()?, header.u32().ok()?);
    header.counted(1).ok().filter(|_| first >= 0x80 && (version == 0 || packet_type(first, version) == RETRY))
}

/// A packet with a long header and a length, still protected.
pub(super) struct Packet<'a> {
    pub version: u32,
    pub is_initial: bool,
    pub destination: &'a [u8],
    pub source: &'a [u8],
    /// Whether it is an Initial with a token, as every one after a Retry is.
    pub has_token: bool,
    /// All before the packet number, and all from there on.
    header: &'a [u8],
    sealed: &'a [u8],
}

impl<'a> Packet<'a> {
    /// Takes the next of a datagram's packets. A Retry, a negotiation or a short header is none.
    pub(super) fn read(datagram: &mut Reader<'a>) -> Result<Self, Short> {
        let start = datagram.0;
        let (first, version) = (datagram.u8()?, datagram.u32()?);
        let kind = packet_type(first, version);
        let (destination, source) = (datagram.counted(1)?, datagram.counted(1)?);
        if first < 0x80 || version == 0 || kind == RETRY || destination.len().max(source.len()) > MAX_ID {
            return Err(Short);
        }
        let has_token = kind == INITIAL && !counted(datagram)?.is_empty();
        let sealed = counted(datagram)?;
        let header = &start[..start.len() - datagram.0.len() - sealed.len()];
        Ok(Self { version, is_initial: kind == INITIAL, destination, source, has_token, header, sealed })
    }

    /// Decrypts an Initial that goes in `direction` into `buffer`, with the keys that come of the connection id `id`.
    /// Returns where its frames lie there.
    pub(super) fn open(&self, direction: Direction, id: &[u8], buffer: &mut Vec<u8>) -> Option<Range<usize>> {
        let sender = ["client", "server"][direction];
        let secret: [u8; 32] = expand(&Hkdf::new(Some(&salt(self.version)?), id), sender, " in")?;
        let secret = Hkdf::from_prk(&secret).ok()?;
        let prefix = if matches!(self.version, VERSION_2 | VERSION_2_DRAFT) { "quicv2" } else { "quic" };

        let mut mask = (*self.sealed.get(4..)?.first_chunk::<16>()?).into();
        Aes128::new(&expand::<16>(&secret, prefix, " hp")?.into()).encrypt_block(&mut mask);
        let (sealed, tag) = self.sealed.split_last_chunk::<16>()?;
        buffer.clear();
        buffer.extend_from_slice(self.header);
        buffer.extend_from_slice(sealed);
        buffer[0] ^= mask[0] & 0x0F;
        let (number_len, mut nonce) = (usize::from(buffer[0] & 3) + 1, expand::<12>(&secret, prefix, " iv")?);
        let (header, payload) = buffer.split_at_mut_checked(self.header.len() + number_len)?;
        for ((byte, mask), nonce) in
            header[self.header.len()..].iter_mut().zip(&mask[1..]).zip(&mut nonce[12 - number_len..])
        {
            *byte ^= mask;
            *nonce ^= *byte;
        }
        let cipher = Aes128Gcm::new(&expand::<16>(&secret, prefix, " key")?.into());
        cipher.decrypt_inout_detached(&nonce.into(), header, payload.into(), tag.into()).ok()?;
        Some(header.len()..buffer.len())
    }
}

/// HKDF-Expand-Label of RFC 8446, 7.1, with the label in two parts.
fn expand<const N: usize>(secret: &Hkdf<Sha256>, first: &str, second: &str) -> Option<[u8; N]> {
    let mut out = [0; N];
    expand_label(secret, &[first, second], &mut out)?;
    Some(out)
}
