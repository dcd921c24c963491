//! Who a repository is to others, and whom it believes.

mod keys;

pub(crate) use self::keys::Keys;
