//! Names of topics, publishers, subscriptions, repositories and zones.

use std::borrow::Borrow;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize};

use crate::limits::MAX_NAME_BYTES;
use crate::{Code, Failure};

/// A checked name: ASCII letters, digits, `-`, `_` and `.`, beginning with a letter or a digit.
///
/// It is safe to print and cheap to clone. Names are compared exactly, and never become paths.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(transparent)]
pub struct Name(Arc<str>);

impl Name {
    /// Checks `text`.
    pub fn new(text: &str) -> Result<Self, Failure> {
        if text.len() > MAX_NAME_BYTES {
            let length = text.len();
            return Err(Code::Invalid
                .because(format!("a name has at most {MAX_NAME_BYTES} bytes, and this one has {length}")));
        }
        let begins_well = text.starts_with(|c: char| c.is_ascii_alphanumeric());
        if !begins_well || !text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c)) {
            return Err(Code::Invalid.because(format!(
                "{text:?} is not a valid name: begin with a letter or a digit, \
                 and use only ASCII letters, digits, '-', '_' and '.'"
            )));
        }
        Ok(Self(text.into()))
    }

    /// The name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// The name `default`.
impl Default for Name {
    fn default() -> Self {
        Self("default".into())
    }
}

impl FromStr for Name {
    type Err = Failure;

    fn from_str(text: &str) -> Result<Self, Failure> {
        Self::new(text)
    }
}

impl<'de> Deserialize<'de> for Name {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::new(&String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}

impl AsRef<str> for Name {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

impl Borrow<str> for Name {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_plain_names_pass() {
        for good in ["a", "till-7", "EU.orders_2", &"x".repeat(MAX_NAME_BYTES)] {
            assert_eq!(Name::new(good).unwrap().as_str(), good);
        }
        let long = "x".repeat(MAX_NAME_BYTES + 1);
        for bad in ["", ".", "..", "../x", "a/b", "-a", "a b", "a\n", "é", "a:b", &long] {
            assert_eq!(Name::new(bad).unwrap_err().code, Code::Invalid, "{bad:?}");
        }
    }

    #[test]
    fn decoding_checks_too() {
        assert!(serde_json::from_str::<Name>(r#""../x""#).is_err());
    }
}
