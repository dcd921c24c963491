use restante_protocol::batch::Batch;
use restante_protocol::call::{Reply, TopicCall};

use super::client::*;

#[tokio::test]
async fn pipelined_batches_are_answered_in_order_and_before_the_close() {
    let server = Server::start(&[]).await;
    let (mut client, _) = server.publisher(None, claim(0)).await;
    client.publish(1, &events(&[""; 5])).await;
    client.publish(4, &events(&[""; 5])).await;
    let batch = Batch::from_bytes(vec![1, 0, 9, 0, 0, 0, 0xff].into()).unwrap();
    client.send(Request::Publish(Publish { counter: 6, confirmed: 1, batch, signed: None })).await;
    client.publish(6, &events(&[""; 3])).await;
    client.send(Request::Close).await;

    assert_eq!(client.next().await, Response::Published(Published::Stored { seq: 1 }));
    assert_eq!(client.next().await, Response::Published(Published::Nak { next_counter: 6 }));
    assert!(
        matches!(client.next().await, Response::Published(Published::Refused(why)) if why.code == Code::Invalid)
    );
    assert_eq!(client.next().await, Response::Published(Published::Stored { seq: 6 }));
    assert_eq!(client.next().await, Response::Closed);
    let Reply::Topic(info) = server.reply(TopicCall::Info).await else { panic!() };
    assert_eq!((info.last_seq, info.publishers), (8, 0));
}

#[tokio::test]
async fn a_takeover_learns_the_counter_and_fences_the_last_holder() {
    let server = Server::start(&[]).await;
    let (mut old, first) = server.publisher(Some(name()), claim(0)).await;
    old.publish(1, &events(&[""; 2])).await;
    old.next().await;

    let open = OpenPublisher { topic: topic(), name: Some(name()), claim: claim(0) };
    let mut asking = server.open(Request::OpenPublisher(open)).await;
    assert_eq!(
        [asking.next().await, asking.next().await],
        [Response::Held { epoch: first.epoch }, Response::Closed]
    );
    let (mut new, second) = server.publisher(Some(name()), claim(first.epoch)).await;
    assert_eq!((second.next_counter, second.recent), (3, vec![Placed { counter: 1, seq: 1, count: 2 }]));

    old.publish(3, &events(&[""])).await;
    assert_eq!(old.failure().await, Code::Fenced);
    new.send(Request::Rewind).await;
    assert_eq!(new.failure().await, Code::Protocol);
}
