//! The target `snmp`.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    flowmill_fuzz::run("snmp", input);
});
