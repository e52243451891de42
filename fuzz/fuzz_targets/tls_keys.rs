//! The target `tls_keys`.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    flowmill_fuzz::run("tls_keys", input);
});
