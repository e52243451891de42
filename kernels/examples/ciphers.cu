// Every call of the ciphers, on cases that benches/gpu-bundle/src/check_ciphers.rs makes and checks.

#include "../flowmill.cuh"

enum Mode : u32 { ECB, CBC, CTR, CFB, OFB, RSA };

struct CipherCase {
    u32 mode, key_bits, decrypts;
    // AES takes the text in two parts, of which the first has `cut` bytes. RSA's exponent has that many.
    u32 len, cut;
    // Whether a call has refused its text.
    u32 is_refused;
    u32 key[8], iv[4];
    u8 modulus[256], exponent[256], text[256];
};

static_assert(sizeof(CipherCase) == 840, "see check_ciphers.rs");

__device__ static bool apply_aes(const Aes &aes, const CipherCase &own, Feedback &feedback, u32 offset, u8 *bytes, u32 len) {
    switch (own.mode) {
    case ECB: return own.decrypts ? aes.decrypt_ecb(bytes, len) : aes.encrypt_ecb(bytes, len);
    case CBC: return own.decrypts ? aes.decrypt_cbc(feedback, bytes, len) : aes.encrypt_cbc(feedback, bytes, len);
    case CTR: aes.apply_ctr(own.iv, offset, bytes, len); break;
    case CFB: own.decrypts ? aes.decrypt_cfb(feedback, bytes, len) : aes.encrypt_cfb(feedback, bytes, len); break;
    default: aes.apply_ofb(feedback, bytes, len);
    }
    return true;
}

// A thread for each case.
extern "C" __global__ void apply_ciphers(CipherCase *cases, u32 count) {
    if (thread_index() >= count) return;
    CipherCase &own = cases[thread_index()];
    if (own.mode == RSA) {
        own.is_refused = own.key_bits == 1024 ? !Rsa<1024>(own.modulus).apply(own.exponent, own.cut, own.text)
                                              : !Rsa<2048>(own.modulus).apply(own.exponent, own.cut, own.text);
        return;
    }
    const Aes aes(own.key, own.key_bits);
    Feedback feedback{{own.iv[0], own.iv[1], own.iv[2], own.iv[3]}, 0};
    for (u32 part = 0; part < 2; part++) {
        const u32 start = part == 0 ? 0 : own.cut, end = part == 0 ? own.cut : own.len;
        own.is_refused |= !apply_aes(aes, own, feedback, start, own.text + start, end - start);
    }
}
