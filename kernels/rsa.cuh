// The RSA primitive (RFC 8017, 5.1 and 5.2) for keys of 1,024 and 2,048 bits, by Montgomery's multiplication.
//
// It adds no padding, and without that RSA hides little and a signature can be forged: the module must apply OAEP or
// PSS itself. Its time gives a private exponent away to whoever can measure it, and 1,024 bits are too few for new keys.
#pragma once

#include "table.cuh"

template <u32 BITS> class Rsa {
public:
    static_assert(BITS == 1024 || BITS == 2048, "the key has 1,024 or 2,048 bits");
    enum : u32 { BYTES = BITS / 8 };

    // The modulus has `BYTES` big-endian bytes.
    __device__ explicit Rsa(const u8 *modulus_bytes) {
        read(modulus, modulus_bytes);
        // Each of Newton's steps doubles the number of right bits, of which there are three at first.
        u32 inverse = modulus[0];
        for (u32 step = 0; step < 4; step++) inverse *= 2 - modulus[0] * inverse;
        reducer = 0 - inverse;
        set_to_one(radix_squared);
        for (u32 bit = 0; bit < 2 * BITS; bit++) {
            u32 carry = 0;
            for (u32 at = 0; at < WORDS; at++) {
                const u32 word = radix_squared[at];
                radix_squared[at] = word << 1 | carry, carry = word >> 31;
            }
            reduce(radix_squared, carry);
        }
    }

    // Raises a block of `BYTES` big-endian bytes to a big-endian exponent, in place. The public exponent encrypts or
    // verifies, and the private one decrypts or signs. It returns false and changes nothing unless the modulus is odd
    // and the block is less than it.
    __device__ bool apply(const u8 *exponent, u32 exponent_len, u8 *block) const {
        u32 base[WORDS], power[WORDS];
        read(base, block);
        if (modulus[0] % 2 == 0 || !is_below_modulus(base)) return false;
        multiply(base, radix_squared);
        set_to_one(power);
        multiply(power, radix_squared);
        for (u32 bit = 0; bit < 8 * exponent_len; bit++) {
            multiply(power, power);
            if (exponent[bit / 8] >> (7 - bit % 8) & 1) multiply(power, base);
        }
        set_to_one(base);
        multiply(power, base);
        for (u32 at = 0; at < BYTES; at++) block[BYTES - 1 - at] = power[at / 4] >> (8 * (at % 4));
        return true;
    }

private:
    enum : u32 { WORDS = BITS / 32 };
    // Numbers have their lowest word first. The radix is 2 to the power of `BITS`.
    u32 modulus[WORDS], radix_squared[WORDS];
    // Minus the inverse of the modulus, within a word.
    u32 reducer;

    __device__ static void set_to_one(u32 *number) {
        for (u32 at = 0; at < WORDS; at++) number[at] = at == 0;
    }

    __device__ static void read(u32 *number, const u8 *bytes) {
        for (u32 at = 0; at < WORDS; at++) {
            const u8 *four = bytes + BYTES - 4 - 4 * at;
            number[at] = (u32)four[0] << 24 | four[1] << 16 | four[2] << 8 | four[3];
        }
    }

    __device__ bool is_below_modulus(const u32 *number) const {
        u32 at = WORDS - 1;
        while (at > 0 && number[at] == modulus[at]) at--;
        return number[at] < modulus[at];
    }

    // Takes a number below twice the modulus, whose highest bit is `carry`, to one below the modulus.
    __device__ void reduce(u32 *number, u32 carry) const {
        if (carry == 0 && is_below_modulus(number)) return;
        u64 borrow = 0;
        for (u32 at = 0; at < WORDS; at++) {
            const u64 difference = (u64)number[at] - modulus[at] - borrow;
            number[at] = difference, borrow = difference >> 63;
        }
    }

    // Makes `left` its product with `right`, divided by the radix. Both may be the same.
    __device__ __noinline__ void multiply(u32 *left, const u32 *right) const {
        u32 sum[WORDS] = {}, top = 0;
        for (u32 row = 0; row < WORDS; row++) {
            // This multiple of the modulus clears the lowest word, which is then shifted out.
            const u32 multiple = (sum[0] + left[0] * right[row]) * reducer;
            u64 product = 0, reduced = 0;
            for (u32 at = 0; at < WORDS; at++) {
                product = (u64)left[at] * right[row] + sum[at] + (product >> 32);
                reduced = (u64)modulus[at] * multiple + (u32)product + (reduced >> 32);
                if (at > 0) sum[at - 1] = reduced;
            }
            const u64 rest = top + (product >> 32) + (reduced >> 32);
            sum[WORDS - 1] = rest, top = rest >> 32;
        }
        reduce(sum, top);
        for (u32 at = 0; at < WORDS; at++) left[at] = sum[at];
    }
};
