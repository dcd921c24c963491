//! Which repository to use, and when to leave it. Nothing here does I/O or reads a clock.

use std::time::Duration;

use tokio::time::Instant;

use crate::limits::{LOOKS_BEFORE_MOVING, MAX_AVOIDANCE, MIN_AVOIDANCE, MOVE_MARGIN, NEAR_MARGIN};
use crate::{Name, Role};

/// What a session is for, which decides between members that are about equally near.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// Publishers, shared subscriptions and calls: the leader saves a hop.
    Write,
    /// Recent events: any member will do.
    Follow,
    /// Old events: a replay member spares the voters' disks.
    History,
}

impl Purpose {
    pub(super) fn prefers(self, role: Role, is_leader: bool) -> bool {
        match self {
            Self::Write => is_leader,
            Self::Follow => false,
            Self::History => role == Role::Replay,
        }
    }
}

/// How much a repository is wanted, best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Standing {
    Member,
    /// A member that the cluster takes for down, although it answers us.
    Doubted,
    Proxy,
    /// It could not serve at this time. If all have failed, they take turns.
    Avoided(Instant),
}

/// A repository that answers pings.
#[derive(Clone, Debug)]
pub(super) struct Candidate {
    pub name: Name,
    pub round_trip: Duration,
    pub standing: Standing,
    pub preferred: bool,
}

/// The nearest of the best standing, or a preferred one that is about as near.
pub(super) fn choose(candidates: &[Candidate]) -> Option<&Candidate> {
    let nearest = candidates.iter().min_by_key(|candidate| (candidate.standing, candidate.round_trip))?;
    let near = nearest.round_trip + nearest.round_trip / 4 + NEAR_MARGIN;
    let equals =
        candidates.iter().filter(|other| other.standing == nearest.standing && other.round_trip <= near);
    equals.min_by_key(|candidate| (!candidate.preferred, candidate.round_trip))
}

/// Decides when a running session moves.
#[derive(Default)]
pub(super) struct Lookout {
    streak: u32,
}

impl Lookout {
    /// Takes one look. A repository that is serving the session is not held to be avoided.
    pub fn says_move(&mut self, current: &Candidate, candidates: &[Candidate]) -> bool {
        let is_better = choose(candidates).is_some_and(|choice| is_clearly_better(choice, current));
        self.streak = if is_better { self.streak + 1 } else { 0 };
        self.streak >= LOOKS_BEFORE_MOVING
    }
}

pub(super) fn is_clearly_better(choice: &Candidate, current: &Candidate) -> bool {
    if choice.standing != current.standing {
        return choice.standing < current.standing;
    }
    let is_nearer = choice.round_trip + choice.round_trip / 2 + MOVE_MARGIN < current.round_trip;
    is_nearer || (choice.preferred && !current.preferred)
}

/// The record of a repository that could not serve.
#[derive(Clone, Copy)]
pub(super) struct Avoidance {
    failed: Instant,
    span: Duration,
}

impl Avoidance {
    /// The record after a failure at `now`. One after a second chance doubles the span.
    pub fn after(earlier: Option<Self>, now: Instant) -> Self {
        let span = match earlier {
            None => MIN_AVOIDANCE,
            Some(earlier) if earlier.standing(now).is_some() => earlier.span,
            Some(earlier) => (earlier.span * 2).min(MAX_AVOIDANCE),
        };
        Self { failed: now, span }
    }

    pub fn standing(self, now: Instant) -> Option<Standing> {
        (now < self.failed + self.span).then_some(Standing::Avoided(self.failed))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn member(name: &str, millis: u64, preferred: bool) -> Candidate {
        let (name, round_trip) = (Name::new(name).unwrap(), Duration::from_millis(millis));
        Candidate { name, round_trip, standing: Standing::Member, preferred }
    }

    fn chosen(candidates: &[Candidate]) -> &str {
        choose(candidates).unwrap().name.as_str()
    }

    #[test]
    fn standing_comes_before_distance_and_distance_before_preference() {
        assert_eq!(chosen(&[member("a", 40, false), member("b", 52, true)]), "b");
        assert_eq!(chosen(&[member("a", 40, false), member("b", 53, true)]), "a");

        let now = Instant::now();
        let order = [Standing::Member, Standing::Doubted, Standing::Proxy, Standing::Avoided(now)];
        let order = [&order[..], &[Standing::Avoided(now + Duration::from_secs(1))]].concat();
        for pair in order.windows(2) {
            let far = Candidate { standing: pair[0], ..member("far", 500, false) };
            assert_eq!(chosen(&[Candidate { standing: pair[1], ..member("near", 1, true) }, far]), "far");
        }
    }

    #[test]
    fn a_move_needs_several_looks_in_a_row() {
        let (current, mut lookout) = (member("a", 50, false), Lookout::default());
        let mut look = |other| lookout.says_move(&current, &[current.clone(), member("b", other, false)]);
        assert_eq!([1, 1, 45, 1, 1, 1].map(&mut look), [false, false, false, false, false, true]);
    }

    #[test]
    fn noise_never_makes_a_session_flap() {
        let mut random = fastrand::Rng::with_seed(1);
        for (a, b) in (1..120).flat_map(|a| (1..120).map(move |b| (a, b))) {
            let (mut current, mut moves) = (0, 0);
            for _ in 0..20 {
                let mut noisy = |millis: u64| millis + random.u64(0..=1 + millis / 20);
                let candidates = [member("a", noisy(a), false), member("b", noisy(b), true)];
                if is_clearly_better(choose(&candidates).unwrap(), &candidates[current]) {
                    (current, moves) = (1 - current, moves + 1);
                }
            }
            assert!(moves <= 1, "{moves} moves between {a} and {b} ms");
        }
    }

    #[test]
    fn only_a_relapse_lengthens_avoidance() {
        let now = Instant::now();
        let first = Avoidance::after(None, now);
        assert_eq!(Avoidance::after(Some(first), now).span, MIN_AVOIDANCE);
        assert_eq!(first.standing(now + MIN_AVOIDANCE), None);
        assert_eq!(Avoidance::after(Some(first), now + MIN_AVOIDANCE).span, 2 * MIN_AVOIDANCE);
    }
}
