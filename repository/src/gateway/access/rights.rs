//! What one user's grants on one topic add up to.

use std::collections::BTreeSet;

use restante_protocol::{Failure, Filter, Name, Right};

use super::Who;
use crate::catalog::TopicEntry;
use crate::topic::{Grants, Held};

/// Whether the catalog alone makes `who` an admin of the topic.
pub(super) fn governs(who: &Who, topic: Option<&TopicEntry>) -> bool {
    who.is_admin || topic.is_some_and(|topic| topic.is_owned_by(who.id))
}

pub(super) struct Rights<'a> {
    pub who: &'a Who,
    pub topic: &'a Name,
    pub is_admin: bool,
    /// With the user's name in place of `{user}`.
    held: BTreeSet<Held>,
}

impl<'a> Rights<'a> {
    pub fn new(who: &'a Who, topic: &'a Name, grants: &Grants, governs: bool) -> Self {
        let personal = |(right, filter): &Held| match filter {
            Some(filter) => {
                Some((*right, Some(Filter::new(&filter.as_str().replace("{user}", who.name.as_str())).ok()?)))
            }
            None => Some((*right, None)),
        };
        let held: BTreeSet<_> =
            who.principals().flat_map(|principal| grants.of(&principal)).filter_map(personal).collect();
        Self { who, topic, is_admin: governs || held.contains(&(Right::Admin, None)), held }
    }

    pub fn any(&self) -> Result<(), Failure> {
        if self.is_admin || !self.held.is_empty() { Ok(()) } else { Err(self.who.cannot_see(self.topic)) }
    }

    /// The subjects that `right` is held for. As everywhere, no filters stand for all.
    pub fn subjects(&self, right: Right) -> Result<Vec<Filter>, Failure> {
        if self.is_admin || self.held.contains(&(right, None)) {
            return Ok(Vec::new());
        }
        let limited = self.held.iter().filter(|(held, _)| *held == right);
        let subjects: Vec<_> = limited.filter_map(|(_, filter)| filter.clone()).collect();
        if subjects.is_empty() {
            let (user, topic) = (&self.who.name, self.topic);
            return Err(self.who.lacks(format_args!(
                "lacks the right {right} on topic {topic}; its admin can run `restante grant {topic} {user} {right}`"
            )));
        }
        Ok(subjects)
    }

    /// Requires `right` for everything that `wanted` selects.
    pub fn need(&self, right: Right, wanted: &[Filter]) -> Result<(), Failure> {
        let held = self.subjects(right)?;
        if held.is_empty() || (!wanted.is_empty() && wanted.iter().all(|wanted| covers(&held, wanted))) {
            return Ok(());
        }
        let held: Vec<_> = held.iter().map(Filter::as_str).collect();
        Err(self
            .who
            .lacks(format_args!("may {right} on topic {} only within the subjects {held:?}", self.topic)))
    }

    /// What a caller gets who names no subjects: those for which it has each of `rights`.
    pub fn widest(&self, rights: &[Right]) -> Result<Vec<Filter>, Failure> {
        let each: Vec<_> = rights.iter().map(|right| self.subjects(*right)).collect::<Result<_, _>>()?;
        let is_common = |filter: &&Filter| each.iter().all(|held| held.is_empty() || covers(held, filter));
        Ok(Vec::from_iter(each.iter().flatten().filter(is_common).cloned().collect::<BTreeSet<_>>()))
    }
}

fn covers(held: &[Filter], wanted: &Filter) -> bool {
    held.iter().any(|held| held.covers(wanted))
}
