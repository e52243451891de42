//! The device's ciphers give the published test vectors, and what RustCrypto does.

use aes::cipher::consts::U16;
use aes::cipher::{
    Block, BlockCipherDecrypt, BlockCipherEncrypt, BlockModeEncrypt, KeyInit, KeyIvInit, StreamCipher,
};
use anyhow::{Result, ensure};
use crypto_bigint::modular::runtime_mod::{DynResidue, DynResidueParams};
use crypto_bigint::{Encoding, U2048};
use flowmill_cuda::cust::memory::DeviceCopy;
use flowmill_cuda::failed;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::cipher_vectors as vectors;
use crate::{Tally, launch};

#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(u32)]
enum Mode {
    Ecb,
    Cbc,
    Ctr,
    Cfb,
    Ofb,
    Rsa,
}

const AES_MODES: [Mode; 5] = [Mode::Ecb, Mode::Cbc, Mode::Ctr, Mode::Cfb, Mode::Ofb];

/// It mirrors `CipherCase` in `kernels/examples/ciphers.cu`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Case {
    mode: u32,
    key_bits: u32,
    decrypts: u32,
    len: u32,
    cut: u32,
    is_refused: u32,
    key: [u32; 8],
    iv: [u32; 4],
    modulus: [u8; 256],
    exponent: [u8; 256],
    text: [u8; 256],
}

// SAFETY: it is plain numbers, any of which are valid.
unsafe impl DeviceCopy for Case {}

/// A case, and the text that it must give unless it must be refused.
type Trial = (Case, Option<Vec<u8>>);

fn padded(bytes: &[u8]) -> [u8; 256] {
    std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0))
}

fn words<const N: usize>(bytes: &[u8]) -> [u32; N] {
    std::array::from_fn(|at| bytes.as_chunks().0.get(at).map_or(0, |&four| u32::from_be_bytes(four)))
}

impl Case {
    fn aes(mode: Mode, key: &[u8], iv: &[u8], text: &[u8], cut: usize) -> Self {
        Self {
            mode: mode as u32,
            key_bits: 8 * key.len() as u32,
            decrypts: 0,
            len: text.len() as u32,
            cut: cut as u32,
            is_refused: 0,
            key: words(key),
            iv: words(iv),
            modulus: [0; _],
            exponent: [0; _],
            text: padded(text),
        }
    }

    fn rsa(modulus: &[u8], exponent: &[u8], block: &[u8]) -> Self {
        Self {
            modulus: padded(modulus),
            exponent: padded(exponent),
            ..Self::aes(Mode::Rsa, modulus, &[], block, exponent.len())
        }
    }
}

fn encrypt_with<C>(mode: Mode, key: &[u8], iv: &[u8], text: &mut [u8]) -> Result<()>
where
    C: BlockCipherEncrypt<BlockSize = U16> + BlockCipherDecrypt + KeyInit,
{
    let blocks = Block::<C>::slice_as_chunks_mut;
    match mode {
        Mode::Ecb => C::new_from_slice(key)?.encrypt_blocks(blocks(text).0),
        Mode::Cbc => cbc::Encryptor::<C>::new_from_slices(key, iv)?.encrypt_blocks(blocks(text).0),
        Mode::Ctr => ctr::Ctr128BE::<C>::new_from_slices(key, iv)?.apply_keystream(text),
        Mode::Cfb => cfb_mode::Encryptor::<C>::new_from_slices(key, iv)?.encrypt(text),
        _ => ofb::Ofb::<C>::new_from_slices(key, iv)?.apply_keystream(text),
    }
    Ok(())
}

fn encrypted(mode: Mode, key: &[u8], iv: &[u8], text: &[u8]) -> Result<Vec<u8>> {
    let mut text = text.to_vec();
    match key.len() {
        16 => encrypt_with::<aes::Aes128>(mode, key, iv, &mut text)?,
        24 => encrypt_with::<aes::Aes192>(mode, key, iv, &mut text)?,
        _ => encrypt_with::<aes::Aes256>(mode, key, iv, &mut text)?,
    }
    Ok(text)
}

fn both_ways(case: Case, text: &[u8], ciphertext: Vec<u8>) -> [Trial; 2] {
    [(Case { decrypts: 1, text: padded(&ciphertext), ..case }, Some(text.to_vec())), (case, Some(ciphertext))]
}

fn random_bytes(rng: &mut SmallRng, len: usize) -> Vec<u8> {
    (0..len).map(|_| rng.random()).collect()
}

fn aes_trials(rng: &mut SmallRng) -> Result<Vec<Trial>> {
    let mut trials: Vec<Trial> = Vec::new();
    for (key, second_blocks) in vectors::AES {
        for (mode, second_block) in AES_MODES.into_iter().zip(second_blocks) {
            let iv = if mode == Mode::Ctr { vectors::AES_COUNTER } else { vectors::AES_IV };
            let ciphertext = encrypted(mode, key, &iv, &vectors::AES_TEXT)?;
            ensure!(
                ciphertext[16..] == second_block.to_be_bytes(),
                "RustCrypto's {mode:?} is not the published one"
            );
            trials.extend(both_ways(
                Case::aes(mode, key, &iv, &vectors::AES_TEXT, 16),
                &vectors::AES_TEXT,
                ciphertext,
            ));

            let unit: usize = if matches!(mode, Mode::Ecb | Mode::Cbc) { 16 } else { 1 };
            for ones in 0..=16 {
                let key = random_bytes(rng, key.len());
                // A counter that ends in ones carries at once.
                let iv = [random_bytes(rng, 16 - ones), vec![0xFF; ones]].concat();
                let units = rng.random_range(0..=256 / unit);
                let text = random_bytes(rng, unit * units);
                let case = Case::aes(mode, &key, &iv, &text, unit * rng.random_range(0..=units));
                trials.extend(both_ways(case, &text, encrypted(mode, &key, &iv, &text)?));
            }
            trials.extend((unit > 1).then(|| (Case::aes(mode, key, &iv, &[7; 17], 0), None)));
        }
    }
    Ok(trials)
}

fn power(modulus: &[u8], exponent: &[u8], block: &[u8]) -> Vec<u8> {
    let number = |bytes: &[u8]| U2048::from_be_slice(&[&vec![0; 256 - bytes.len()], bytes].concat());
    let base = DynResidue::new(&number(block), DynResidueParams::new(&number(modulus)));
    base.pow(&number(exponent)).retrieve().to_be_bytes()[256 - modulus.len()..].to_vec()
}

fn rsa_trials(rng: &mut SmallRng) -> Vec<Trial> {
    let signed = [&[0, 1][..], &[0xFF; 202], &vectors::JWS_DIGEST_INFO].concat();
    let mut trials: Vec<Trial> = vec![
        (
            Case::rsa(&vectors::OAEP_MODULUS, &[17], &vectors::OAEP_ENCODED),
            Some(vectors::OAEP_CIPHERTEXT.into()),
        ),
        (Case::rsa(&vectors::JWS_MODULUS, &[1, 0, 1], &vectors::JWS_SIGNATURE), Some(signed)),
        (Case::rsa(&vectors::JWS_MODULUS, &[3], &vectors::JWS_MODULUS), None),
        (Case::rsa(&[0xFE; 128], &[3], &[1; 128]), None),
    ];
    // Moduli of all ones make every carry that there is, and the exponents are as long as private ones.
    for modulus in [&vectors::OAEP_MODULUS[..], &vectors::JWS_MODULUS, &[0xFF; 128], &[0xFF; 256]] {
        let mut largest = modulus.to_vec();
        largest[modulus.len() - 1] -= 1;
        for block in
            [largest, vec![0; modulus.len()], [vec![1], random_bytes(rng, modulus.len() - 1)].concat()]
        {
            let exponent = random_bytes(rng, modulus.len());
            trials.push((Case::rsa(modulus, &exponent, &block), Some(power(modulus, &exponent, &block))));
        }
    }
    trials
}

pub fn all(tally: &mut Tally) -> Result<()> {
    let rng = &mut SmallRng::seed_from_u64(7);
    let (cases, expected): (Vec<Case>, Vec<Option<Vec<u8>>>) =
        aes_trials(rng)?.into_iter().chain(rsa_trials(rng)).unzip();
    // SAFETY: that is what the kernel takes, and each case's lengths are within its arrays.
    let results = unsafe { launch::over(flowmill_kernels::CIPHERS, "apply_ciphers", &cases) };
    let results = results.inspect_err(|&error| tally.failures.push(failed(error).0)).unwrap_or_default();
    for (number, ((case, result), expected)) in cases.iter().zip(results).zip(expected).enumerate() {
        let is_right = match expected {
            Some(text) => result.is_refused == 0 && result.text == padded(&text),
            None => result.is_refused == 1 && result.text == case.text,
        };
        ensure!(is_right, "case {number}, of mode {} with {} bits, differs", case.mode, case.key_bits);
        tally.work += 1;
    }
    Ok(())
}
