//! The operations of the sieve on NEON. Two registers make a vector, so that its lanes give a whole byte of marks.

use std::arch::aarch64::{
    uint8x16_t, uint32x4_t, vaddv_u8, vaddvq_u32, vandq_u8, vandq_u32, vceqq_u32, vcltzq_s8, vcltzq_s32,
    vdupq_n_u32, vget_high_u8, vget_low_u8, vmulq_u32, vnegq_s32, vorrq_u32, vqtbl1q_u8,
    vreinterpretq_s8_u32, vreinterpretq_s32_u32, vreinterpretq_u8_u32, vreinterpretq_u32_u8, vshlq_u32,
    vtstq_u8,
};

type Vector = [uint32x4_t; 2];

/// Defines an operation on two vectors by that on two registers.
macro_rules! by_halves {
    ($($name:ident($left:ident, $right:ident) = $result:expr;)*) => {$(
        #[inline]
        #[target_feature(enable = "neon")]
        fn $name(left: Vector, right: Vector) -> Vector {
            let half = |$left: uint32x4_t, $right: uint32x4_t| $result;
            [half(left[0], right[0]), half(left[1], right[1])]
        }
    )*};
}

by_halves! {
    and(left, right) = vandq_u32(left, right);
    or(left, right) = vorrq_u32(left, right);
    multiply(left, right) = vmulq_u32(left, right);
    equal(left, right) = vceqq_u32(left, right);
    shift_right(lanes, bits) = vshlq_u32(lanes, vnegq_s32(vreinterpretq_s32_u32(bits)));
    shuffle(table, indices) = vreinterpretq_u32_u8(vqtbl1q_u8(vreinterpretq_u8_u32(table), vreinterpretq_u8_u32(indices)));
}

#[inline]
#[target_feature(enable = "neon")]
fn splat(value: i32) -> Vector {
    [vdupq_n_u32(value as u32); 2]
}

/// A bit for each byte of two registers, whose bytes are all ones or all zeros.
#[inline]
#[target_feature(enable = "neon")]
fn bits_of_bytes(halves: [uint8x16_t; 2]) -> u64 {
    let [weights, _] = table(&[1, 2, 4, 8, 16, 32, 64, 128, 1, 2, 4, 8, 16, 32, 64, 128]);
    let bits = |half: uint8x16_t| {
        let weighted = vandq_u8(half, vreinterpretq_u8_u32(weights));
        u64::from(vaddv_u8(vget_low_u8(weighted))) | u64::from(vaddv_u8(vget_high_u8(weighted))) << 8
    };
    bits(halves[0]) | bits(halves[1]) << 16
}

#[inline]
#[target_feature(enable = "neon")]
fn top_bits([low, high]: Vector) -> u64 {
    bits_of_bytes([vcltzq_s8(vreinterpretq_s8_u32(low)), vcltzq_s8(vreinterpretq_s8_u32(high))])
}

#[inline]
#[target_feature(enable = "neon")]
fn nonzero_bytes([low, high]: Vector) -> u64 {
    let low = vreinterpretq_u8_u32(low);
    let high = vreinterpretq_u8_u32(high);
    bits_of_bytes([vtstq_u8(low, low), vtstq_u8(high, high)])
}

#[inline]
#[target_feature(enable = "neon")]
fn top_bits_of_lanes([low, high]: Vector) -> u64 {
    let is_set = [vcltzq_s32(vreinterpretq_s32_u32(low)), vcltzq_s32(vreinterpretq_s32_u32(high))];
    let [low, high] = and(is_set, load(&[1u32, 2, 4, 8, 16, 32, 64, 128]));
    vaddvq_u32(vorrq_u32(low, high)).into()
}

super::vector::sieve!("neon");
