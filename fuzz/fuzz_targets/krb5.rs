//! The target `krb5`.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    flowmill_fuzz::run("krb5", input);
});
