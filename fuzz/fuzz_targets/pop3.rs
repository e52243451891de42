//! The target `pop3`.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    flowmill_fuzz::run("pop3", input);
});
