use std::time::Duration;

use restante_protocol::call::{Reply, TopicCall};

use super::client::*;

async fn dead(server: &Server, after: u64) -> Vec<(u64, Option<Event>)> {
    let Response::Dead(letters) = server.call(TopicCall::ListDead { name: name(), after }).await else {
        panic!()
    };
    let event = |run: Run| run.batch.events().next().unwrap().decode();
    letters.into_iter().map(|letter| (letter.seq, letter.event.map(event))).collect()
}

#[tokio::test]
async fn dead_letters_match_the_filter_outlive_retention_and_come_again() {
    let server = Server::start(&[]).await;
    let sent = events(&["a/1", "b", "a/2"]);
    server.publish(&sent).await;
    let settings = vec![
        SubscriptionSetting::Subjects(vec!["a/#".parse().unwrap()]),
        SubscriptionSetting::MaxDeliveries(Some(1)),
    ];
    server.reply(TopicCall::AddSubscription { name: name(), from: Position::First, settings }).await;
    server.reply(TopicCall::Nak { name: name(), seqs: one(1..4), delay: None }).await;
    let letters = [(1, Some(sent[0].clone())), (3, Some(sent[2].clone()))];
    assert_eq!(dead(&server, 0).await, letters);

    server.reply(TopicCall::Edit { settings: vec![TopicSetting::UntilAcked(true)] }).await;
    server.until_trimmed_to(4).await;
    assert_eq!(dead(&server, 0).await, letters);
    assert_eq!(dead(&server, u64::MAX).await, []);

    let (mut client, _) = server.subscribe(subscription(&[])).await;
    assert_eq!(
        server.reply(TopicCall::RetryDead { name: name(), seqs: Some(one(2..4)) }).await,
        Reply::Count(1)
    );
    assert_eq!(client.delivery().await, [(3..4, 1)]);
}

#[tokio::test]
async fn bad_calls_name_their_cause() {
    let server = Server::start(&[]).await;
    let add = |from| TopicCall::AddSubscription { name: name(), from, settings: Vec::new() };
    let code = async |call| server.open(Request::Topic(topic(), call)).await.failure().await;
    assert_eq!(code(TopicCall::Subscription { name: name() }).await, Code::NotFound);
    assert_eq!(code(add(Position::Seq(u64::MAX))).await, Code::Invalid);
    for expected in [true, false] {
        assert!(
            matches!(server.reply(add(Position::New)).await, Reply::Subscription { created, .. } if created == expected)
        );
    }
    assert_eq!(
        code(TopicCall::Nak { name: name(), seqs: one(0..0), delay: Some(Duration::MAX) }).await,
        Code::Invalid
    );
    assert_eq!(
        code(TopicCall::Ack { name: name(), seqs: vec![1..2; 20_000], signed: None }).await,
        Code::OverLimit
    );
}
