//! The ed25519 keys of repositories and users.

use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ed25519_dalek::{Signer, SigningKey, VerifyingKey};
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Code, Failure};

/// The byte that stands for ed25519 in a signed-note key.
const ALGORITHM: u8 = 1;
/// What precedes the seed of an ed25519 key in PKCS #8, by RFC 8410.
const PKCS8_PREFIX: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";

/// A public key. As text it is the last part of a signed-note verifier key: the byte 1 and the
/// key's 32 bytes, in base64.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PublicKey([u8; 32]);

impl PublicKey {
    /// Refuses bytes that are no key, or a weak one, for which anybody could sign.
    pub fn from_bytes(bytes: [u8; 32]) -> Result<Self, Failure> {
        match VerifyingKey::from_bytes(&bytes) {
            Ok(key) if !key.is_weak() => Ok(Self(bytes)),
            _ => Err(Code::Invalid.because("that is not a usable ed25519 public key")),
        }
    }

    /// The key as RFC 8032 encodes it.
    pub fn as_bytes(&self) -> &[u8; 32] {
        &self.0
    }

    /// Reads the text of a key without checking its point, which takes longer than a whole record.
    /// [`Self::verifies`] checks it anyway.
    pub(crate) fn mentioned<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Self>, D::Error> {
        Ok(Some(Self(Self::decode(&String::deserialize(from)?).map_err(D::Error::custom)?)))
    }

    fn decode(text: &str) -> Result<[u8; 32], Failure> {
        let bytes = STANDARD.decode(text).unwrap_or_default();
        let key = bytes.strip_prefix(&[ALGORITHM]).and_then(|key| key.try_into().ok());
        // The text is not repeated, in case it is a secret key.
        key.ok_or_else(|| {
            Code::Invalid.because("a public key is 44 characters of base64, as `restante key show` prints it")
        })
    }

    /// Whether `signature` is this key's, over `message`, by the strict rules.
    pub fn verifies(&self, message: &[u8], signature: &Signature) -> bool {
        VerifyingKey::from_bytes(&self.0).and_then(|key| key.verify_strict(message, &signature.0)).is_ok()
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&STANDARD.encode([&[ALGORITHM], &self.0[..]].concat()))
    }
}

impl fmt::Debug for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for PublicKey {
    type Err = Failure;

    fn from_str(text: &str) -> Result<Self, Failure> {
        Self::from_bytes(Self::decode(text)?)
    }
}

/// Text in JSON, and 32 bytes in a binary format. Those are our own, and checked when they verify.
impl Serialize for PublicKey {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            serializer.collect_str(self)
        } else {
            self.0.serialize(serializer)
        }
    }
}

impl<'de> Deserialize<'de> for PublicKey {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        if from.is_human_readable() {
            String::deserialize(from)?.parse().map_err(D::Error::custom)
        } else {
            Deserialize::deserialize(from).map(Self)
        }
    }
}

/// A key that signs. It is never printed, and is wiped when it is dropped.
#[derive(Clone)]
pub struct SecretKey(SigningKey);

impl SecretKey {
    /// The key for 32 secret random bytes.
    pub fn from_seed(seed: &[u8; 32]) -> Self {
        Self(SigningKey::from_bytes(seed))
    }

    /// The bytes to store.
    pub fn seed(&self) -> &[u8; 32] {
        self.0.as_bytes()
    }

    /// Reads the DER that `openssl genpkey -algorithm ed25519` writes.
    pub fn from_pkcs8(der: &[u8]) -> Option<Self> {
        der.strip_prefix(PKCS8_PREFIX)?.try_into().ok().map(Self::from_seed)
    }

    /// The key in that form.
    pub fn to_pkcs8(&self) -> Vec<u8> {
        [PKCS8_PREFIX, self.seed()].concat()
    }

    /// The key that checks its signatures.
    pub fn public(&self) -> PublicKey {
        PublicKey(self.0.verifying_key().to_bytes())
    }

    /// Signs `message`, which must begin with a line that says what kind of statement it is.
    pub fn sign(&self, message: &[u8]) -> Signature {
        Signature(self.0.sign(message))
    }
}

impl fmt::Debug for SecretKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SecretKey(for {})", self.public())
    }
}

/// An ed25519 signature. As text it is base64.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Signature(ed25519_dalek::Signature);

impl Signature {
    /// The signature with this encoding.
    pub fn from_bytes(bytes: &[u8; 64]) -> Self {
        Self(ed25519_dalek::Signature::from_bytes(bytes))
    }

    /// The signature as RFC 8032 encodes it.
    pub fn to_bytes(&self) -> [u8; 64] {
        self.0.to_bytes()
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&STANDARD.encode(self.to_bytes()))
    }
}

impl fmt::Debug for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for Signature {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            serializer.collect_str(self)
        } else {
            (self.0.r_bytes(), self.0.s_bytes()).serialize(serializer)
        }
    }
}

impl<'de> Deserialize<'de> for Signature {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        if !from.is_human_readable() {
            let (r, s) = Deserialize::deserialize(from)?;
            return Ok(Self(ed25519_dalek::Signature::from_components(r, s)));
        }
        let bytes = STANDARD.decode(String::deserialize(from)?).ok().and_then(|bytes| bytes.try_into().ok());
        bytes
            .map(|bytes| Self::from_bytes(&bytes))
            .ok_or_else(|| D::Error::custom("a signature is 64 bytes in base64"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::codec;

    #[test]
    fn keys_and_signatures_survive_both_encodings() {
        let secret = SecretKey::from_seed(&[7; 32]);
        let pair = (secret.public(), secret.sign(b"message"));
        assert!(pair.0.verifies(b"message", &pair.1) && !pair.0.verifies(b"massage", &pair.1));
        assert_eq!(pair, serde_json::from_str(&serde_json::to_string(&pair).unwrap()).unwrap());
        assert_eq!(pair, codec::decode(&codec::encode(&pair).into()).unwrap());
    }

    #[test]
    fn a_weak_key_is_refused() {
        let mut identity = [0; 32];
        identity[0] = 1;
        assert_eq!(PublicKey::from_bytes(identity).unwrap_err().code, Code::Invalid);
    }
}
