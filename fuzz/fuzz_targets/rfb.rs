//! The target `rfb`.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    flowmill_fuzz::run("rfb", input);
});
