//! Subscriptions by filter, so that an event leads to the few that match it.

use std::collections::BTreeMap;

use restante_protocol::{Filter, Name};

use super::{Source, each_subscription};
use crate::index::Trie;

#[derive(Default)]
pub(super) struct Groups {
    pub unfiltered: Vec<Name>,
    pub filtered: Vec<(Filter, Vec<Name>)>,
    /// Positions in `filtered`.
    pub trie: Trie<usize>,
}

impl Groups {
    /// It has every subscription that exists from the call until the return.
    pub async fn gather(member: &impl Source) -> Self {
        let mut groups = Self::default();
        let mut positions: BTreeMap<Filter, usize> = BTreeMap::new();
        each_subscription(member, |name, row| {
            if row.settings().subjects.is_empty() {
                groups.unfiltered.push(name.clone());
            }
            for filter in &row.settings().subjects {
                if let Some(&at) = positions.get(filter) {
                    groups.filtered[at].1.push(name.clone());
                } else {
                    positions.insert(filter.clone(), groups.filtered.len());
                    groups.trie.insert(filter, groups.filtered.len());
                    groups.filtered.push((filter.clone(), vec![name.clone()]));
                }
            }
        })
        .await;
        groups
    }
}
