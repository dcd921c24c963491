#![no_main]

#[path = "../../protocol/tests/encodings/untrusted.rs"]
mod untrusted;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    untrusted::frames(input);
});
