#![no_main]

#[allow(dead_code)]
#[path = "../../protocol/tests/trail/author.rs"]
mod author;
#[path = "../../protocol/tests/trail/untrusted.rs"]
mod untrusted;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    untrusted::verifier(input);
});
