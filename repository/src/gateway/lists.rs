//! Limits on the lists in a request, checked before it is relayed, proposed or kept.

use restante_protocol::call::{ClusterCall, TopicCall};
use restante_protocol::limits::{MAX_HELD_RANGES, MAX_SETTINGS};
use restante_protocol::wire::Request;
use restante_protocol::{Code, Failure};

pub(super) fn check(request: &Request) -> Result<(), Failure> {
    let (settings, held) = match request {
        Request::Cluster(ClusterCall::AddTopic { settings, .. })
        | Request::Topic(_, TopicCall::Edit { settings }) => (settings.len(), 0),
        Request::Topic(
            _,
            TopicCall::AddSubscription { settings, .. } | TopicCall::EditSubscription { settings, .. },
        ) => (settings.len(), 0),
        Request::Subscribe(open) => {
            (open.settings.len(), open.resume.as_ref().map_or(0, |resume| resume.holding.len()))
        }
        _ => (0, 0),
    };
    if settings > MAX_SETTINGS {
        let why =
            format!("one request gives at most {MAX_SETTINGS} settings, not {settings}; give each once");
        return Err(Code::OverLimit.because(why));
    }
    if held > MAX_HELD_RANGES {
        let why =
            format!("a session holds at most {MAX_HELD_RANGES} ranges of events, not {held}; name fewer");
        return Err(Code::OverLimit.because(why));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use restante_protocol::wire::{Claim, Resume, Subscribe, TopicRef};
    use restante_protocol::{Name, SubscriptionSetting, TopicSetting};

    use super::*;

    fn topic() -> TopicRef {
        TopicRef { name: Name::default(), known: None }
    }

    fn subscribe(settings: usize, held: usize) -> Request {
        Request::Subscribe(Box::new(Subscribe {
            topic: topic(),
            name: Name::default(),
            create_from: None,
            settings: vec![SubscriptionSetting::MaxDeliveries(None); settings],
            claim: Claim { instance: Default::default(), attempt: 1, epoch: 0 },
            to: None,
            resume: Some(Resume {
                revision: 1,
                holding: (1..=held as u64).map(|at| 2 * at..2 * at + 1).collect(),
            }),
            provenance: false,
        }))
    }

    #[test]
    fn a_list_may_reach_its_limit_and_not_pass_it() {
        let edit = |count| {
            Request::Topic(topic(), TopicCall::Edit { settings: vec![TopicSetting::Quota(None); count] })
        };
        assert_eq!(check(&edit(MAX_SETTINGS)).and(check(&subscribe(MAX_SETTINGS, MAX_HELD_RANGES))), Ok(()));
        for request in
            [edit(MAX_SETTINGS + 1), subscribe(MAX_SETTINGS + 1, 0), subscribe(0, MAX_HELD_RANGES + 1)]
        {
            assert_eq!(check(&request).unwrap_err().code, Code::OverLimit);
        }
    }
}
