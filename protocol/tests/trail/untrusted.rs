//! Gives any bytes to the verifier. The fuzz target `verifier` runs this too.

use std::sync::LazyLock;

use restante_protocol::trail::export::{
    CHECKPOINT, EVENTS, FRONTIER, HASHES, LEAVES, Memory, RECORDS, prove,
};
use restante_protocol::trail::verify::{Policy, verify_export, verify_proof};
use restante_protocol::trail::{Checkpoint, SignedCheckpoint};

use crate::author::{Author, event, looking_for, name, origin, secret};

/// An input's first byte says which of these files it replaces, or that it is one of the two below.
pub const FILES: [&str; 6] = [CHECKPOINT, RECORDS, LEAVES, FRONTIER, HASHES, EVENTS];
pub const PROOF: u8 = 6;
/// Records that the voters sign, whatever they say.
pub const SIGNED_RECORDS: u8 = 7;

/// It has every file.
pub static HONEST: LazyLock<Memory> = LazyLock::new(|| {
    let mut export = Author::story(true).prune(2, "abc").export("ab");
    (1..7).for_each(|seq| export.add_event(seq, &event(seq)));
    export
});

/// Whether the verifier accepts it.
pub fn verifier(input: &[u8]) -> bool {
    static POLICY: LazyLock<Policy> = LazyLock::new(|| looking_for("order 5"));
    let Some((kind, content)) = input.split_first() else { return false };
    let (mut export, kind) = (HONEST.clone(), kind % 8);
    let verified = if kind == PROOF {
        verify_proof(content, &POLICY)
    } else {
        match kind {
            SIGNED_RECORDS => export = signed(content),
            file => drop(export.files.insert(FILES[usize::from(file)], content.to_vec())),
        }
        if let Ok(Ok(proof)) = prove(&export, 5, Some(&name("billing"))) {
            let _ = verify_proof(proof.to_json().as_bytes(), &POLICY);
        }
        verify_export(&export, &POLICY)
    };
    verified.inspect(|found| assert_eq!(found.checkpoint.root, export.tree().root())).is_ok()
}

fn signed(lines: &[u8]) -> Memory {
    let mut export = Memory::default();
    lines.split(|byte| *byte == b'\n').for_each(|line| export.add_record(line, &[]));
    export.files.extend([HASHES, EVENTS].map(|file| (file, HONEST.files[file].clone())));
    let checkpoint = Checkpoint { origin: origin(1), size: export.tree().size(), root: export.tree().root() };
    let signatures = ["a", "b"].map(|voter| checkpoint.sign(&name(voter), &secret(voter))).into();
    export.set_checkpoint(&SignedCheckpoint { checkpoint, signatures });
    export
}
