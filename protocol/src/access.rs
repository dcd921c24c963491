//! The messages about users and permission.

use serde::{Deserialize, Serialize};

use crate::{
    BearerToken, Filter, Grant, Grantee, Name, Password, PublicKey, Signature, TokenHash, UserSetting,
};

/// Who a client is, where the key of its connection does not say so.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum SignIn {
    Password {
        user: Name,
        password: Password,
    },
    Token(BearerToken),
    /// Makes the connection's key that of the invited user.
    Invite(BearerToken),
    /// What the first repository was shown. Only a repository of the cluster is believed.
    Relayed(Credential),
}

/// What a caller has shown that it holds. Whose it is can change, so it is looked up at every use.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Credential {
    Key(PublicKey),
    Token(TokenHash),
    /// The password whose hash has this salt.
    Password {
        user: Name,
        salt: [u8; 16],
    },
}

/// A repository's word that a user has been listening to these subjects since event `from`. It lets
/// one who may not replay go on after a broken connection.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ticket {
    pub from: u64,
    pub subjects: Vec<Filter>,
    pub issuer: PublicKey,
    pub signature: Signature,
}

/// A call about users. Each variant names its [`Reply`](crate::call::Reply).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum UserCall {
    /// Adds all of them or none. The client picks `request`, so that a repeat is no clash. `Done`.
    Add { request: uuid::Uuid, users: Vec<(Name, Vec<UserSetting>)> },
    /// `Done`.
    Edit { name: Name, settings: Vec<UserSetting> },
    /// `Done`.
    Remove { name: Name },
    /// `Users`.
    List { after: Option<Name> },
    /// The user of this name, or else the caller. `Users`, with one row.
    Info { name: Option<Name> },
    /// Replaces the caller's key by `new`, which signs the [`rotation_statement`](crate::rotation_statement). `Done`.
    RotateKey { new: PublicKey, signature: Signature },
}

/// A call about who may use a topic. Each variant names its [`Reply`](crate::call::Reply).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum AccessCall {
    /// `Done`.
    Grant(Grant),
    /// Without subjects, it takes the rights away for every subject. `Done`.
    Revoke(Grant),
    /// `Grants`. A page never ends within one grantee.
    List { after: Option<Grantee> },
    /// Hands a name to another user. `Done`.
    Assign { what: Owned, to: Name },
}

/// What belongs to the user who registered it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Owned {
    Publisher(Name),
    Subscription(Name),
}
