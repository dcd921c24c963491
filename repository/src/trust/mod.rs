//! Who a repository is to others, and whom it believes.

mod caller;
mod keys;

pub(crate) use self::caller::Caller;
pub(crate) use self::keys::Keys;
