//! Join tokens, with which a repository enters a secured cluster and recognises it.
//!
//! A token is a signing key, so it never travels and the cluster does not keep it. The newcomer
//! signs its connection with it. Whoever made the token has signed the cluster's pin with it.

use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};

use crate::tls::Binding;
use crate::{Code, Failure, PublicKey, SecretKey, Signature};

const PREFIX: &str = "rsj_";

/// A secret that admits a repository. `Display` gives its text, and `Debug` hides it.
#[derive(Clone)]
pub struct JoinToken(SecretKey);

/// Shows that one end of a connection has a token.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TokenProof {
    token: PublicKey,
    signature: Signature,
}

/// Tells the holder of a token which cluster the token is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Voucher {
    pin: PublicKey,
    signature: Signature,
}

impl JoinToken {
    /// The token for 32 secret random bytes.
    pub fn from_secret(secret: [u8; 32]) -> Self {
        Self(SecretKey::from_seed(&secret))
    }

    #[doc(hidden)]
    pub fn id(&self) -> PublicKey {
        self.0.public()
    }

    #[doc(hidden)]
    pub fn prove(&self, binding: &Binding) -> TokenProof {
        TokenProof { token: self.id(), signature: self.0.sign(&proof_statement(binding)) }
    }

    #[doc(hidden)]
    pub fn vouch(&self, pin: PublicKey) -> Voucher {
        Voucher { pin, signature: self.0.sign(&voucher_statement(&pin)) }
    }
}

impl TokenProof {
    /// The token's id, if the proof was made for this connection.
    pub fn token(&self, binding: &Binding) -> Option<PublicKey> {
        self.token.verifies(&proof_statement(binding), &self.signature).then_some(self.token)
    }
}

impl Voucher {
    /// The cluster's pin, if the token with this id signed it.
    pub fn pin(&self, token: &PublicKey) -> Option<PublicKey> {
        token.verifies(&voucher_statement(&self.pin), &self.signature).then_some(self.pin)
    }
}

fn proof_statement(binding: &Binding) -> Vec<u8> {
    [b"restante join token proof 1\n", &binding.0[..]].concat()
}

fn voucher_statement(pin: &PublicKey) -> Vec<u8> {
    format!("restante join token voucher 1\n{pin}\n").into_bytes()
}

impl fmt::Display for JoinToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{PREFIX}{}", URL_SAFE_NO_PAD.encode(self.0.seed()))
    }
}

impl fmt::Debug for JoinToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JoinToken(..)")
    }
}

impl FromStr for JoinToken {
    type Err = Failure;

    fn from_str(text: &str) -> Result<Self, Failure> {
        let bytes = text.trim().strip_prefix(PREFIX).and_then(|rest| URL_SAFE_NO_PAD.decode(rest).ok());
        bytes.and_then(|bytes| bytes.try_into().ok()).map(Self::from_secret).ok_or_else(|| {
            Code::Invalid.because(format!(
                "a join token is {PREFIX} and 43 more characters, as `restante cluster token` prints it"
            ))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_survives_as_text_and_is_never_repeated() {
        let token = JoinToken::from_secret([0xfb; 32]);
        let text = token.to_string();
        assert_eq!(format!("{text}\n").parse::<JoinToken>().unwrap().id(), token.id());
        let cut = text[..40].parse::<JoinToken>();
        assert!(cut.is_err() && !format!("{cut:?} {token:?}").contains(&text[4..12]));
    }

    #[test]
    fn a_voucher_convinces_only_its_own_token() {
        let [token, other, cluster] = [1, 2, 3].map(|seed| JoinToken::from_secret([seed; 32]));
        let voucher = token.vouch(cluster.id());
        assert_eq!((voucher.pin(&token.id()), voucher.pin(&other.id())), (Some(cluster.id()), None));
    }
}
