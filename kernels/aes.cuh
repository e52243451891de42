// AES (FIPS 197) with keys of 128, 192 and 256 bits, in the five modes of SP 800-38A. All calls work in place.
//
// None of these modes authenticates, so whoever can change the ciphertext changes the text unnoticed. ECB shows which
// blocks are equal. CTR and OFB give two texts away if a key is used twice with one counter or IV, and CBC and CFB
// need an IV that cannot be foreseen. The time taken depends on the key and the text, as that of any table does.
#pragma once

#include "table.cuh"

// What CBC, CFB and OFB carry from one call to the next. It starts as the IV, in big-endian words, with `used` zero.
struct Feedback {
    u32 block[4];
    // The bytes of the block that CFB or OFB has used.
    u32 used;
};

class Aes {
public:
    // The key has `bits`, in big-endian words.
    __device__ Aes(const u32 *key, u32 bits) : round_count(bits / 32 + 6) {
        const u32 words = bits / 32;
        for (u32 at = 0; at < words; at++) rounds[at] = key[at];
        for (u32 at = words, constant = 1u << 24; at < 4 * (round_count + 1); at++) {
            u32 word = rounds[at - 1];
            if (at % words == 0) word = substitute(rotate(word, 8)) ^ constant, constant = doubled(constant);
            if (words == 8 && at % 8 == 4) word = substitute(word);
            rounds[at] = rounds[at - words] ^ word;
        }
    }

    // A block is four big-endian words.
    __device__ void encrypt(u32 *block) const {
        for (u32 at = 0; at < 4; at++) block[at] ^= rounds[at];
        for (u32 round = 1; round <= round_count; round++) {
            u32 columns[4];
            for (u32 at = 0; at < 4; at++) columns[at] = substitute(shifted(block, at, 1));
            for (u32 at = 0; at < 4; at++) block[at] = (round < round_count ? mixed(columns[at]) : columns[at]) ^ rounds[4 * round + at];
        }
    }

    __device__ void decrypt(u32 *block) const {
        for (u32 round = round_count; round >= 1; round--) {
            u32 columns[4];
            for (u32 at = 0; at < 4; at++) {
                const u32 column = block[at] ^ rounds[4 * round + at];
                columns[at] = round < round_count ? unmixed(column) : column;
            }
            for (u32 at = 0; at < 4; at++) block[at] = unsubstitute(shifted(columns, at, 3));
        }
        for (u32 at = 0; at < 4; at++) block[at] ^= rounds[at];
    }

    // ECB and CBC take whole blocks, and add no padding. They return false and change nothing if there is a rest.
    __device__ bool encrypt_ecb(u8 *bytes, u32 len) const {
        return for_each_block(bytes, len, [&](u32 *block) { encrypt(block); });
    }

    __device__ bool decrypt_ecb(u8 *bytes, u32 len) const {
        return for_each_block(bytes, len, [&](u32 *block) { decrypt(block); });
    }

    __device__ bool encrypt_cbc(Feedback &feedback, u8 *bytes, u32 len) const {
        return for_each_block(bytes, len, [&](u32 *block) {
            for (u32 at = 0; at < 4; at++) feedback.block[at] ^= block[at];
            encrypt(feedback.block);
            for (u32 at = 0; at < 4; at++) block[at] = feedback.block[at];
        });
    }

    __device__ bool decrypt_cbc(Feedback &feedback, u8 *bytes, u32 len) const {
        return for_each_block(bytes, len, [&](u32 *block) {
            const u32 ciphertext[4] = {block[0], block[1], block[2], block[3]};
            decrypt(block);
            for (u32 at = 0; at < 4; at++) block[at] ^= feedback.block[at], feedback.block[at] = ciphertext[at];
        });
    }

    // CFB, with 128 bits of feedback, and OFB take a stream in parts of any length. OFB also decrypts.
    __device__ void encrypt_cfb(Feedback &feedback, u8 *bytes, u32 len) const {
        for (u32 at = 0; at < len; at++) bytes[at] ^= next_key_byte(feedback, bytes[at]);
    }

    __device__ void decrypt_cfb(Feedback &feedback, u8 *bytes, u32 len) const {
        for (u32 at = 0; at < len; at++) {
            const u32 place = feedback.used;
            bytes[at] ^= next_key_byte(feedback, 0);
            add_byte(feedback.block, place, bytes[at]);
        }
    }

    __device__ void apply_ofb(Feedback &feedback, u8 *bytes, u32 len) const {
        for (u32 at = 0; at < len; at++) bytes[at] ^= next_key_byte(feedback, 0);
    }

    // Adds the key stream from `offset` on, which starts with the block `counter` and counts in all its 128 bits.
    // That encrypts or decrypts any part of a stream, in any order.
    __device__ void apply_ctr(const u32 *counter, u64 offset, u8 *bytes, u32 len) const {
        for (u32 at = 0; at < len;) {
            const u64 number = (offset + at) / 16, low = ((u64)counter[2] << 32 | counter[3]) + number;
            const u64 high = ((u64)counter[0] << 32 | counter[1]) + (low < number);
            u32 block[4] = {(u32)(high >> 32), (u32)high, (u32)(low >> 32), (u32)low};
            encrypt(block);
            for (u32 place = (offset + at) % 16; place < 16 && at < len; place++) bytes[at++] ^= byte_of(block, place);
        }
    }

private:
    u32 round_count, rounds[60];

    __device__ static u8 byte_of(const u32 *block, u32 place) { return block[place / 4] >> (24 - 8 * (place % 4)); }
    __device__ static void add_byte(u32 *block, u32 place, u32 byte) { block[place / 4] ^= byte << (24 - 8 * (place % 4)); }

    template <typename Change> __device__ static bool for_each_block(u8 *bytes, u32 len, Change change) {
        if (len % 16 != 0) return false;
        for (u32 start = 0; start < len; start += 16) {
            u32 block[4] = {};
            for (u32 place = 0; place < 16; place++) add_byte(block, place, bytes[start + place]);
            change(block);
            for (u32 place = 0; place < 16; place++) bytes[start + place] = byte_of(block, place);
        }
        return true;
    }

    // It leaves the sum of that byte and `text` for the next block, which in CFB is the ciphertext.
    __device__ u8 next_key_byte(Feedback &feedback, u8 text) const {
        if (feedback.used == 0) encrypt(feedback.block);
        const u8 key_byte = byte_of(feedback.block, feedback.used);
        add_byte(feedback.block, feedback.used, text);
        feedback.used = (feedback.used + 1) % 16;
        return key_byte;
    }

    __device__ static u32 rotate(u32 word, u32 bits) { return word << bits | word >> (32 - bits); }
    // Each byte times two, in the field.
    __device__ static u32 doubled(u32 word) { return (word & 0x7F7F7F7F) << 1 ^ (word >> 7 & 0x01010101) * 0x1B; }

    // A column after ShiftRows, or with a step of 3 after its inverse.
    __device__ static u32 shifted(const u32 *columns, u32 at, u32 step) {
        return (columns[at] & 0xFF000000) | (columns[(at + step) % 4] & 0xFF0000) | (columns[(at + 2 * step) % 4] & 0xFF00) |
               (columns[(at + 3 * step) % 4] & 0xFF);
    }

    __device__ static u32 mixed(u32 column) {
        const u32 pairs = column ^ rotate(column, 8);
        return doubled(pairs) ^ rotate(column, 8) ^ rotate(pairs, 16);
    }

    // The inverse of MixColumns is MixColumns after a multiplication by 4x^2 + 5.
    __device__ static u32 unmixed(u32 column) { return mixed(column ^ doubled(doubled(column ^ rotate(column, 16)))); }

    __device__ static u32 look_up(const u8 *box, u32 word) {
        return box[word & 0xFF] | box[word >> 8 & 0xFF] << 8 | box[word >> 16 & 0xFF] << 16 | (u32)box[word >> 24] << 24;
    }

    __device__ static u32 substitute(u32 word) {
        static const u8 BOX[256] = {
            0x63, 0x7C, 0x77, 0x7B, 0xF2, 0x6B, 0x6F, 0xC5, 0x30, 0x01, 0x67, 0x2B, 0xFE, 0xD7, 0xAB, 0x76,
            0xCA, 0x82, 0xC9, 0x7D, 0xFA, 0x59, 0x47, 0xF0, 0xAD, 0xD4, 0xA2, 0xAF, 0x9C, 0xA4, 0x72, 0xC0,
            0xB7, 0xFD, 0x93, 0x26, 0x36, 0x3F, 0xF7, 0xCC, 0x34, 0xA5, 0xE5, 0xF1, 0x71, 0xD8, 0x31, 0x15,
            0x04, 0xC7, 0x23, 0xC3, 0x18, 0x96, 0x05, 0x9A, 0x07, 0x12, 0x80, 0xE2, 0xEB, 0x27, 0xB2, 0x75,
            0x09, 0x83, 0x2C, 0x1A, 0x1B, 0x6E, 0x5A, 0xA0, 0x52, 0x3B, 0xD6, 0xB3, 0x29, 0xE3, 0x2F, 0x84,
            0x53, 0xD1, 0x00, 0xED, 0x20, 0xFC, 0xB1, 0x5B, 0x6A, 0xCB, 0xBE, 0x39, 0x4A, 0x4C, 0x58, 0xCF,
            0xD0, 0xEF, 0xAA, 0xFB, 0x43, 0x4D, 0x33, 0x85, 0x45, 0xF9, 0x02, 0x7F, 0x50, 0x3C, 0x9F, 0xA8,
            0x51, 0xA3, 0x40, 0x8F, 0x92, 0x9D, 0x38, 0xF5, 0xBC, 0xB6, 0xDA, 0x21, 0x10, 0xFF, 0xF3, 0xD2,
            0xCD, 0x0C, 0x13, 0xEC, 0x5F, 0x97, 0x44, 0x17, 0xC4, 0xA7, 0x7E, 0x3D, 0x64, 0x5D, 0x19, 0x73,
            0x60, 0x81, 0x4F, 0xDC, 0x22, 0x2A, 0x90, 0x88, 0x46, 0xEE, 0xB8, 0x14, 0xDE, 0x5E, 0x0B, 0xDB,
            0xE0, 0x32, 0x3A, 0x0A, 0x49, 0x06, 0x24, 0x5C, 0xC2, 0xD3, 0xAC, 0x62, 0x91, 0x95, 0xE4, 0x79,
            0xE7, 0xC8, 0x37, 0x6D, 0x8D, 0xD5, 0x4E, 0xA9, 0x6C, 0x56, 0xF4, 0xEA, 0x65, 0x7A, 0xAE, 0x08,
            0xBA, 0x78, 0x25, 0x2E, 0x1C, 0xA6, 0xB4, 0xC6, 0xE8, 0xDD, 0x74, 0x1F, 0x4B, 0xBD, 0x8B, 0x8A,
            0x70, 0x3E, 0xB5, 0x66, 0x48, 0x03, 0xF6, 0x0E, 0x61, 0x35, 0x57, 0xB9, 0x86, 0xC1, 0x1D, 0x9E,
            0xE1, 0xF8, 0x98, 0x11, 0x69, 0xD9, 0x8E, 0x94, 0x9B, 0x1E, 0x87, 0xE9, 0xCE, 0x55, 0x28, 0xDF,
            0x8C, 0xA1, 0x89, 0x0D, 0xBF, 0xE6, 0x42, 0x68, 0x41, 0x99, 0x2D, 0x0F, 0xB0, 0x54, 0xBB, 0x16,
        };
        return look_up(BOX, word);
    }

    __device__ static u32 unsubstitute(u32 word) {
        static const u8 BOX[256] = {
            0x52, 0x09, 0x6A, 0xD5, 0x30, 0x36, 0xA5, 0x38, 0xBF, 0x40, 0xA3, 0x9E, 0x81, 0xF3, 0xD7, 0xFB,
            0x7C, 0xE3, 0x39, 0x82, 0x9B, 0x2F, 0xFF, 0x87, 0x34, 0x8E, 0x43, 0x44, 0xC4, 0xDE, 0xE9, 0xCB,
            0x54, 0x7B, 0x94, 0x32, 0xA6, 0xC2, 0x23, 0x3D, 0xEE, 0x4C, 0x95, 0x0B, 0x42, 0xFA, 0xC3, 0x4E,
            0x08, 0x2E, 0xA1, 0x66, 0x28, 0xD9, 0x24, 0xB2, 0x76, 0x5B, 0xA2, 0x49, 0x6D, 0x8B, 0xD1, 0x25,
            0x72, 0xF8, 0xF6, 0x64, 0x86, 0x68, 0x98, 0x16, 0xD4, 0xA4, 0x5C, 0xCC, 0x5D, 0x65, 0xB6, 0x92,
            0x6C, 0x70, 0x48, 0x50, 0xFD, 0xED, 0xB9, 0xDA, 0x5E, 0x15, 0x46, 0x57, 0xA7, 0x8D, 0x9D, 0x84,
            0x90, 0xD8, 0xAB, 0x00, 0x8C, 0xBC, 0xD3, 0x0A, 0xF7, 0xE4, 0x58, 0x05, 0xB8, 0xB3, 0x45, 0x06,
            0xD0, 0x2C, 0x1E, 0x8F, 0xCA, 0x3F, 0x0F, 0x02, 0xC1, 0xAF, 0xBD, 0x03, 0x01, 0x13, 0x8A, 0x6B,
            0x3A, 0x91, 0x11, 0x41, 0x4F, 0x67, 0xDC, 0xEA, 0x97, 0xF2, 0xCF, 0xCE, 0xF0, 0xB4, 0xE6, 0x73,
            0x96, 0xAC, 0x74, 0x22, 0xE7, 0xAD, 0x35, 0x85, 0xE2, 0xF9, 0x37, 0xE8, 0x1C, 0x75, 0xDF, 0x6E,
            0x47, 0xF1, 0x1A, 0x71, 0x1D, 0x29, 0xC5, 0x89, 0x6F, 0xB7, 0x62, 0x0E, 0xAA, 0x18, 0xBE, 0x1B,
            0xFC, 0x56, 0x3E, 0x4B, 0xC6, 0xD2, 0x79, 0x20, 0x9A, 0xDB, 0xC0, 0xFE, 0x78, 0xCD, 0x5A, 0xF4,
            0x1F, 0xDD, 0xA8, 0x33, 0x88, 0x07, 0xC7, 0x31, 0xB1, 0x12, 0x10, 0x59, 0x27, 0x80, 0xEC, 0x5F,
            0x60, 0x51, 0x7F, 0xA9, 0x19, 0xB5, 0x4A, 0x0D, 0x2D, 0xE5, 0x7A, 0x9F, 0x93, 0xC9, 0x9C, 0xEF,
            0xA0, 0xE0, 0x3B, 0x4D, 0xAE, 0x2A, 0xF5, 0xB0, 0xC8, 0xEB, 0xBB, 0x3C, 0x83, 0x53, 0x99, 0x61,
            0x17, 0x2B, 0x04, 0x7E, 0xBA, 0x77, 0xD6, 0x26, 0xE1, 0x69, 0x14, 0x63, 0x55, 0x21, 0x0C, 0x7D,
        };
        return look_up(BOX, word);
    }
};
