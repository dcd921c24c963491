//! Filters by level, so that one subject finds its few among very many.
//!
//! The nodes lie in one list and nothing recurses, because a filter may have a thousand levels.

use std::collections::BTreeMap;

use restante_protocol::Filter;

const ROOT: usize = 0;

struct Node<T> {
    /// The levels that are not wildcards.
    named: BTreeMap<Box<str>, usize>,
    plus: Option<usize>,
    hash: Option<usize>,
    values: Vec<T>,
}

impl<T> Default for Node<T> {
    fn default() -> Self {
        Self { named: BTreeMap::new(), plus: None, hash: None, values: Vec::new() }
    }
}

impl<T> Node<T> {
    fn child(&self, level: &str) -> Option<usize> {
        match level {
            "+" => self.plus,
            "#" => self.hash,
            _ => self.named.get(level).copied(),
        }
    }

    fn set_child(&mut self, level: &str, child: Option<usize>) {
        match (level, child) {
            ("+", _) => self.plus = child,
            ("#", _) => self.hash = child,
            (_, Some(child)) => drop(self.named.insert(level.into(), child)),
            (_, None) => drop(self.named.remove(level)),
        }
    }

    fn is_empty(&self) -> bool {
        self.values.is_empty() && self.named.is_empty() && self.plus.is_none() && self.hash.is_none()
    }
}

/// Values under filters. A value that is inserted twice is reported twice.
pub(crate) struct Trie<T> {
    nodes: Vec<Node<T>>,
    free: Vec<usize>,
}

impl<T> Default for Trie<T> {
    fn default() -> Self {
        Self { nodes: vec![Node::default()], free: Vec::new() }
    }
}

impl<T> Trie<T> {
    pub fn is_empty(&self) -> bool {
        self.nodes[ROOT].is_empty()
    }

    pub fn insert(&mut self, filter: &Filter, value: T) {
        let mut at = ROOT;
        for level in filter.as_str().split('/') {
            at = self.nodes[at].child(level).unwrap_or_else(|| {
                let child = self.free.pop().unwrap_or_else(|| {
                    self.nodes.push(Node::default());
                    self.nodes.len() - 1
                });
                self.nodes[at].set_child(level, Some(child));
                child
            });
        }
        let values = &mut self.nodes[at].values;
        // Most filters have one value, and a vector would start with room for four.
        values.reserve_exact(usize::from(values.is_empty()));
        values.push(value);
    }

    /// Removes one such value, if there is any.
    pub fn remove(&mut self, filter: &Filter, value: &T)
    where
        T: PartialEq,
    {
        let (mut path, mut at) = (Vec::new(), ROOT);
        for level in filter.as_str().split('/') {
            let Some(child) = self.nodes[at].child(level) else { return };
            path.push((at, level));
            at = child;
        }
        let Some(position) = self.nodes[at].values.iter().position(|other| other == value) else { return };
        self.nodes[at].values.swap_remove(position);
        while let Some((parent, level)) = path.pop().filter(|_| self.nodes[at].is_empty()) {
            self.nodes[at] = Node::default();
            self.free.push(at);
            self.nodes[parent].set_child(level, None);
            at = parent;
        }
        if self.is_empty() {
            *self = Self::default();
        }
    }

    /// Visits the values of every filter that matches.
    pub fn for_each_match(&self, subject: &str, mut visit: impl FnMut(&T)) {
        // Each holds a node and the levels that are left. Only a fork allocates.
        let (mut next, mut forks) = (Some((ROOT, Some(subject))), Vec::new());
        while let Some((at, rest)) = next.take().or_else(|| forks.pop()) {
            let node = &self.nodes[at];
            let has_wildcards = at != ROOT || !subject.starts_with('$');
            if let Some(hash) = node.hash.filter(|_| has_wildcards) {
                self.nodes[hash].values.iter().for_each(&mut visit);
            }
            let Some(rest) = rest else {
                node.values.iter().for_each(&mut visit);
                continue;
            };
            let (level, rest) =
                rest.split_once('/').map_or((rest, None), |(level, rest)| (level, Some(rest)));
            let mut children =
                node.named.get(level).copied().into_iter().chain(node.plus.filter(|_| has_wildcards));
            next = children.next().map(|child| (child, rest));
            forks.extend(children.map(|child| (child, rest)));
        }
    }
}
