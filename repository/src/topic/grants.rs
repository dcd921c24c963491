//! A topic's grants. Who may change them, and what they allow, is the gateway's to say.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use restante_protocol::limits::MAX_FILTERS;
use restante_protocol::{Code, Failure, Filter, Grant, Grantee, Right};
use serde::{Deserialize, Serialize};

use crate::ids::UserId;
use crate::limits::{MAX_GRANT_BYTES, MAX_GRANTEE_BYTES};

/// A grantee and, for a user, which one of that name.
pub(crate) type Principal = (Grantee, Option<UserId>);

/// A right, for one filter or for every subject.
pub(crate) type Held = (Right, Option<Filter>);

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Grants {
    rows: BTreeMap<Grantee, Row>,
    bytes: usize,
}

#[derive(Default, Serialize, Deserialize)]
struct Row {
    user: Option<UserId>,
    held: BTreeSet<Held>,
}

impl Row {
    fn size(&self) -> usize {
        const ENTRY: usize = 128;
        self.held.iter().map(|(_, filter)| ENTRY + filter.as_ref().map_or(0, |it| it.as_str().len())).sum()
    }
}

impl Grants {
    pub fn of(&self, (grantee, user): &Principal) -> impl Iterator<Item = &Held> + use<'_> {
        self.rows.get(grantee).filter(|row| row.user == *user).into_iter().flat_map(|row| &row.held)
    }

    /// Whoever holds anything, in order.
    pub fn principals(&self, after: Option<&Grantee>) -> impl Iterator<Item = Principal> + use<'_> {
        let start = after.map_or(Bound::Unbounded, Bound::Excluded);
        self.rows.range((start, Bound::Unbounded)).map(|(grantee, row)| (grantee.clone(), row.user))
    }

    /// What `principal` holds, as one grant for each set of subjects.
    pub fn describe(&self, principal: &Principal) -> Vec<Grant> {
        let (mut whole, mut limited) = (Vec::new(), BTreeMap::<Right, Vec<Filter>>::new());
        for (right, filter) in self.of(principal) {
            match filter {
                Some(filter) => limited.entry(*right).or_default().push(filter.clone()),
                None => whole.push(*right),
            }
        }
        let mut by_subjects = BTreeMap::from([(Vec::new(), whole)]);
        limited
            .into_iter()
            .for_each(|(right, subjects)| by_subjects.entry(subjects).or_default().push(right));
        by_subjects.retain(|_, rights| !rights.is_empty());
        let grant =
            |(subjects, rights): (Vec<_>, Vec<_>)| Grant::new(principal.0.clone(), rights).subjects(subjects);
        by_subjects.into_iter().map(grant).collect()
    }

    /// Adds to what is held, and says whether any of it is new. A namesake's rights are dropped.
    pub(super) fn add(&mut self, grant: &Grant, user: Option<UserId>) -> Result<bool, Failure> {
        grant.check()?;
        let to = &grant.to;
        let mut row = Row { user, held: self.of(&(to.clone(), user)).cloned().collect() };
        let before = row.held.len();
        for &right in &grant.rights {
            row.held.extend(grant.subjects.iter().map(|filter| (right, Some(filter.clone()))));
            row.held.extend(grant.subjects.is_empty().then_some((right, None)));
        }
        let is_long = |right: &Right| row.held.iter().filter(|(held, _)| held == right).count() > MAX_FILTERS;
        if grant.rights.iter().any(is_long) || row.size() > MAX_GRANTEE_BYTES {
            return Err(Code::OverLimit
                .because(format!("{to} would have too many subjects; use wildcards, or `{{user}}`")));
        }
        let bytes = self.bytes - self.rows.get(to).map_or(0, Row::size) + row.size();
        if bytes > MAX_GRANT_BYTES {
            return Err(Code::OverLimit.because("the topic has too many grants; grant to a group instead"));
        }
        let is_new = row.held.len() > before;
        self.bytes = bytes;
        self.rows.insert(to.clone(), row);
        Ok(is_new)
    }

    /// Takes rights away, and returns those that it found. It fails rather than seem to work.
    pub(super) fn remove(&mut self, grant: &Grant) -> Result<Vec<Right>, Failure> {
        grant.check()?;
        let from = &grant.to;
        let not_held = || {
            Code::NotFound.because(format!(
                "{from} has no such grant of its own on the topic; `restante grant ls` shows what there is"
            ))
        };
        let row = self.rows.get_mut(from).ok_or_else(not_held)?;
        let is_named = |filter: &Option<Filter>| {
            grant.subjects.is_empty() || filter.as_ref().is_some_and(|filter| grant.subjects.contains(filter))
        };
        let before = row.size();
        let taken =
            row.held.extract_if(.., |(right, filter)| grant.rights.contains(right) && is_named(filter));
        let mut rights: Vec<_> = taken.map(|(right, _)| right).collect();
        rights.dedup();
        self.bytes -= before - row.size();
        if row.held.is_empty() {
            self.rows.remove(from);
        }
        if rights.is_empty() { Err(not_held()) } else { Ok(rights) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn grant(rights: &str, subjects: &[&str]) -> Grant {
        let rights = rights.split(',').map(|right| right.parse().unwrap());
        Grant::new("alice".parse().unwrap(), rights).subjects(subjects.iter().map(|it| it.parse().unwrap()))
    }

    fn alice(id: u64) -> Principal {
        ("alice".parse().unwrap(), Some(UserId(id)))
    }

    #[test]
    fn grants_add_up_and_are_taken_away_as_they_were_given() {
        let mut grants = Grants::default();
        assert_eq!(grants.add(&grant("publish,replay", &["a", "b"]), alice(1).1), Ok(true));
        assert_eq!(grants.add(&grant("publish", &["a"]), alice(1).1), Ok(false));
        assert_eq!(grants.add(&grant("subscribe", &[]), alice(1).1), Ok(true));
        assert_eq!(
            grants.describe(&alice(1)),
            [grant("subscribe", &[]), grant("publish,replay", &["a", "b"])]
        );

        assert_eq!(grants.remove(&grant("subscribe", &["a"])).unwrap_err().code, Code::NotFound);
        assert_eq!(grants.remove(&grant("replay", &["a"])), Ok(vec![Right::Replay]));
        assert_eq!(grants.remove(&grant("publish,subscribe,admin", &[])).unwrap().len(), 2);
        assert_eq!(grants.describe(&alice(1)), [grant("replay", &["b"])]);
        grants.remove(&grant("replay", &[])).unwrap();
        assert_eq!((grants.principals(None).count(), grants.bytes), (0, 0));
    }

    #[test]
    fn a_namesake_inherits_nothing() {
        let mut grants = Grants::default();
        grants.add(&grant("admin", &[]), alice(1).1).unwrap();
        assert_eq!(grants.describe(&alice(2)), []);
        grants.add(&grant("publish", &[]), alice(2).1).unwrap();
        assert_eq!(grants.describe(&alice(2)), [grant("publish", &[])]);
    }

    #[test]
    fn subjects_are_limited_in_kind_and_number() {
        let mut grants = Grants::default();
        let mut add =
            |rights, subject: &str| grants.add(&grant(rights, &[subject]), None).map_err(|it| it.code);
        assert_eq!(add("publish,audit", "a"), Err(Code::Invalid));
        (0..MAX_FILTERS).for_each(|number| assert_eq!(add("publish", &number.to_string()), Ok(true)));
        assert_eq!(add("publish", "a"), Err(Code::OverLimit));
    }
}
