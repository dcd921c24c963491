//! The verifier keys of C2SP signed notes, and the file of them that an auditor brings.

use std::fmt;
use std::str::FromStr;

use sha2::{Digest as _, Sha256};

use super::invalid;
use crate::{Failure, Name, PublicKey};

/// A repository's name and key. As text it is `NAME+ID+KEY`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VerifierKey {
    pub name: Name,
    pub key: PublicKey,
}

impl VerifierKey {
    /// The four bytes by which a signature says which key made it.
    pub fn id(&self) -> [u8; 4] {
        let named = Sha256::new().chain_update(self.name.as_str()).chain_update(b"\n\x01");
        let hash = named.chain_update(self.key.as_bytes()).finalize();
        [hash[0], hash[1], hash[2], hash[3]]
    }
}

impl fmt::Display for VerifierKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}+{:08x}+{}", self.name, u32::from_be_bytes(self.id()), self.key)
    }
}

impl FromStr for VerifierKey {
    type Err = Failure;

    fn from_str(text: &str) -> Result<Self, Failure> {
        let [name, _, key] = text.splitn(3, '+').collect::<Vec<_>>()[..] else {
            return Err(invalid("a verifier key is NAME+ID+KEY, as `restante cluster keys` prints it"));
        };
        let parsed = Self { name: name.parse()?, key: key.parse()? };
        if parsed.to_string() != text {
            return Err(invalid("the verifier key's id does not belong to its name and key"));
        }
        Ok(parsed)
    }
}

/// The keys that an auditor trusts. As text: one a line, and `#` begins a comment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Keys(pub Vec<VerifierKey>);

impl FromStr for Keys {
    type Err = Failure;

    fn from_str(text: &str) -> Result<Self, Failure> {
        let lines = text.lines().map(|line| line.split('#').next().unwrap_or_default().trim());
        let parse = |(at, line): (usize, &str)| {
            line.parse().map_err(|failure| invalid(format!("line {}: {failure}", at + 1)))
        };
        let keys = lines.enumerate().filter(|(_, line)| !line.is_empty()).map(parse);
        let keys: Vec<_> = keys.collect::<Result<_, _>>()?;
        if keys.is_empty() {
            return Err(invalid("it holds no key; make it with `restante cluster keys`"));
        }
        Ok(Self(keys))
    }
}
