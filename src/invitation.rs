//! The code that `user invite` prints: where a cluster is, how to know it, and a one-time secret.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use restante_protocol::{BearerToken, PublicKey, codec};
use serde::{Deserialize, Serialize};

use crate::error::{Exit, Result};
use crate::values;

const PREFIX: &str = "rsi1_";

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Invitation {
    pub secret: BearerToken,
    pub pin: PublicKey,
    pub servers: Vec<String>,
}

impl Invitation {
    pub fn code(&self) -> String {
        format!("{PREFIX}{}", URL_SAFE_NO_PAD.encode(codec::encode(self)))
    }

    /// The error does not repeat the code, most of which may be right.
    pub fn parse(code: &str) -> Result<Self> {
        let bytes = code.trim().strip_prefix(PREFIX).and_then(|rest| URL_SAFE_NO_PAD.decode(rest).ok());
        let decoded: Option<Self> = bytes.and_then(|bytes| codec::decode(&bytes.into()).ok());
        let is_sound = |it: &Self| {
            !it.servers.is_empty() && it.servers.iter().all(|server| values::address(server).is_ok())
        };
        decoded.filter(is_sound).ok_or_else(|| {
            Exit::Usage
                .because("that is not an invitation: copy the whole line that `restante user invite` printed")
        })
    }
}

#[cfg(test)]
mod tests {
    use restante_protocol::SecretKey;

    use super::*;

    #[test]
    fn only_a_whole_code_is_read_and_a_garbled_one_is_survived() {
        let (secret, pin) = (BearerToken::from_secret([1; 32]), SecretKey::from_seed(&[2; 32]).public());
        let invitation = Invitation { secret, pin, servers: vec!["a:1".into(), "[::1]:2".into()] };
        let code = invitation.code();
        assert_eq!(Invitation::parse(&format!("{code}\n")).unwrap(), invitation);
        assert!((0..code.len()).all(|length| Invitation::parse(&code[..length]).is_err()));

        let read = |code: &str| {
            if let Ok(found) = Invitation::parse(code) {
                assert_eq!(Invitation::parse(&found.code()).unwrap(), found);
            }
        };
        crate::garble::for_each(&[code.into()], 1024, |text| read(&String::from_utf8_lossy(text)));
        crate::garble::for_each(&[codec::encode(&invitation)], 1024, |bytes| {
            read(&format!("{PREFIX}{}", URL_SAFE_NO_PAD.encode(bytes)));
        });
    }
}
