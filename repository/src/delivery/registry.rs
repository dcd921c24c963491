//! Things that sessions share for as long as one of them needs it.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::bundle::Member;

/// One loaded member. A member that is loaded again shares nothing with the sessions of the last.
///
/// Whoever holds a value under this key also holds the member, so its address is not used again.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct MemberKey(usize);

impl MemberKey {
    pub fn of(member: &Arc<Member>) -> Self {
        Self(Arc::as_ptr(member).addr())
    }
}

pub(super) struct Registry<K, V>(Mutex<Entries<K, V>>);

struct Entries<K, V> {
    values: BTreeMap<K, Weak<V>>,
    /// Dead entries are swept out whenever the map has doubled.
    sweep_above: usize,
}

impl<K, V> Default for Registry<K, V> {
    fn default() -> Self {
        Self(Mutex::new(Entries { values: BTreeMap::new(), sweep_above: 0 }))
    }
}

impl<K: Ord, V> Registry<K, V> {
    /// The value under `key` if it is alive and `usable`, or else a new one.
    pub fn share(&self, key: K, usable: impl FnOnce(&V) -> bool, make: impl FnOnce() -> V) -> Arc<V> {
        let mut entries = self.0.lock();
        if let Some(value) = entries.values.get(&key).and_then(Weak::upgrade).filter(|value| usable(value)) {
            return value;
        }
        let value = Arc::new(make());
        entries.values.insert(key, Arc::downgrade(&value));
        if entries.values.len() > entries.sweep_above {
            entries.values.retain(|_, value| value.strong_count() > 0);
            entries.sweep_above = 2 * entries.values.len();
        }
        value
    }
}
