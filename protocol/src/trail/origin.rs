//! Which trail something belongs to.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::invalid;
use crate::{Failure, Name};

/// One generation of one topic of one cluster. Everything that is signed names it, as
/// `restante/CLUSTER/TOPIC/TOPIC_ID/GENERATION`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    pub cluster: Uuid,
    pub topic: Name,
    pub topic_id: Uuid,
    pub generation: u64,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "restante/{}/{}/{}/{}", self.cluster, self.topic, self.topic_id, self.generation)
    }
}

impl FromStr for Origin {
    type Err = Failure;

    fn from_str(text: &str) -> Result<Self, Failure> {
        let parse = || {
            let mut parts = text.split('/').skip(1);
            Some(Self {
                cluster: parts.next()?.parse().ok()?,
                topic: parts.next()?.parse().ok()?,
                topic_id: parts.next()?.parse().ok()?,
                generation: parts.next()?.parse().ok()?,
            })
        };
        let origin = parse().filter(|origin| origin.to_string() == text);
        origin.ok_or_else(|| invalid("its first line is not the origin of a Restante trail"))
    }
}
