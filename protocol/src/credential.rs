//! Passwords and bearer tokens, and the hashes that a cluster keeps in their place.
//!
//! Whoever sets one hashes it, so a repository sees the secret itself only when a client signs in.

use std::fmt;
use std::str::FromStr;

use argon2::{Algorithm, Argon2, Params, Version};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};

use crate::limits::MAX_PASSWORD_BYTES;
use crate::{Code, Failure};

const TOKEN_PREFIX: &str = "rst_";

/// A secret that stands for a user. `Display` gives its text, and `Debug` hides it.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct BearerToken([u8; 32]);

/// What a cluster knows of a [`BearerToken`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TokenHash([u8; 32]);

impl BearerToken {
    /// The token for 32 secret random bytes.
    pub fn from_secret(secret: [u8; 32]) -> Self {
        Self(secret)
    }

    /// Its hash. A token is too long to be guessed, so the hash need not be slow.
    pub fn hash(&self) -> TokenHash {
        TokenHash(blake3::derive_key("restante bearer token 1", &self.0))
    }
}

impl fmt::Display for BearerToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{TOKEN_PREFIX}{}", URL_SAFE_NO_PAD.encode(self.0))
    }
}

impl fmt::Debug for BearerToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("BearerToken(..)")
    }
}

impl FromStr for BearerToken {
    type Err = Failure;

    fn from_str(text: &str) -> Result<Self, Failure> {
        let bytes = text.trim().strip_prefix(TOKEN_PREFIX).and_then(|rest| URL_SAFE_NO_PAD.decode(rest).ok());
        bytes.and_then(|bytes| bytes.try_into().ok()).map(Self).ok_or_else(|| {
            Code::Invalid.because(format!(
                "a token is {TOKEN_PREFIX} and 43 more characters, as `restante user token` prints it"
            ))
        })
    }
}

/// A password. It is never printed.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Password(String);

impl Password {
    /// Checks the length of `text`.
    pub fn new(text: &str) -> Result<Self, Failure> {
        if !(1..=MAX_PASSWORD_BYTES).contains(&text.len()) {
            return Err(Code::Invalid.because(format!("a password has 1 to {MAX_PASSWORD_BYTES} bytes")));
        }
        Ok(Self(text.into()))
    }

    /// Hashes it with a random `salt`. This blocks for tens of milliseconds, and takes 19 MiB.
    pub fn hash(&self, salt: [u8; 16]) -> PasswordHash {
        // OWASP's choice. Other costs would be another variant of `Scheme`.
        let costs = Params::new(19 * 1024, 2, 1, None).expect("the costs are within argon2's range");
        let mut hash = [0; 32];
        Argon2::new(Algorithm::Argon2id, Version::V0x13, costs)
            .hash_password_into(self.0.as_bytes(), &salt, &mut hash)
            .expect("the lengths are within argon2's range");
        PasswordHash(Scheme::Argon2id { salt, hash })
    }
}

impl fmt::Debug for Password {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Password(..)")
    }
}

/// What a cluster knows of a [`Password`].
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PasswordHash(Scheme);

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
enum Scheme {
    Argon2id { salt: [u8; 16], hash: [u8; 32] },
}

impl PasswordHash {
    /// Its salt, which also tells it from every other hash.
    pub fn salt(&self) -> [u8; 16] {
        let Scheme::Argon2id { salt, .. } = self.0;
        salt
    }

    /// Whether this is the hash of `password`. It blocks as [`Password::hash`] does.
    pub fn accepts(&self, password: &Password) -> bool {
        // This type compares in constant time.
        let comparable = |Self(Scheme::Argon2id { hash, .. }): &Self| blake3::Hash::from_bytes(*hash);
        comparable(self) == comparable(&password.hash(self.salt()))
    }
}

impl fmt::Debug for PasswordHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("PasswordHash(..)")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hash_accepts_only_its_password() {
        let password = |text| Password::new(text).unwrap();
        let hash = password("pässword").hash([1; 16]);
        assert!(hash.accepts(&password("pässword")) && !hash.accepts(&password("pässword ")));
        assert_eq!(Password::new("").unwrap_err().code, Code::Invalid);
    }

    #[test]
    fn a_token_survives_as_text_and_is_never_repeated() {
        let token = BearerToken::from_secret([0xfb; 32]);
        let text = token.to_string();
        assert_eq!(format!("{text}\n").parse(), Ok(token.clone()));
        let cut = text[..40].parse::<BearerToken>();
        assert!(cut.is_err() && !format!("{cut:?} {token:?}").contains(&text[4..12]));
    }
}
