//! The one way in, whatever the protocol: it takes a channel to where it can be served.
//!
//! A channel travels at most from an outsider to a member, and from that member to its leader. Each
//! relay's `Hello` says how far it has come, and a later one always says more, so there is no loop.

use std::sync::Arc;

use restante_protocol::call::{ClusterCall, Reply};
use restante_protocol::wire::{Hello, OpenPublisher, Request, Response, TopicRef};
use restante_protocol::{Code, Failure};

use super::native::Relay;
use crate::cluster::{Node, Place, Sought};
use crate::delivery::channel::Channel;
use crate::delivery::{Delivery, Served};
use crate::topic::Actor;
use crate::trust::Caller;

pub(super) struct Service {
    pub node: Arc<Node>,
    pub delivery: Arc<Delivery>,
    pub relay: Relay,
}

impl Service {
    /// Runs the channel that `request` opens, to its final response.
    pub async fn serve(&self, caller: Caller, hello: &Hello, request: Request, channel: &mut Channel) {
        if let Request::Cluster(ClusterCall::Found { admin }) = request {
            let founded = self.node.init_secured(caller, admin).await.map(Reply::Founded);
            let _ = channel.responses.send(founded.map_or_else(Response::Failed, Response::Reply)).await;
            return;
        }
        if let Err(failure) = self.route(hello, request, channel).await {
            let _ = channel.responses.send(Response::Failed(failure)).await;
        }
    }

    async fn route(&self, hello: &Hello, request: Request, channel: &mut Channel) -> Result<(), Failure> {
        if let Request::Cluster(call) = request {
            let reply = self.node.call(call).await?;
            let _ = channel.responses.send(Response::Reply(reply)).await;
            return Ok(());
        }
        let sought = if matches!(request, Request::Trail(..)) { Sought::Trail } else { Sought::Topic };
        let (addresses, to_leader, request) = match self.node.place(topic_of(&request)?, sought).await? {
            Place::Elsewhere(addresses) => (addresses, false, request),
            Place::Here(member) => {
                match self.delivery.serve(member, &Actor::default(), request, channel).await {
                    Served::Done => return Ok(()),
                    Served::AtLeader(leader, request) => {
                        (Vec::from_iter(self.node.address_of(leader)), true, request)
                    }
                }
            }
        };
        let onward = onward(hello, to_leader)?;
        self.relay.run(&addresses, self.node.welcome().cluster, onward, request, channel).await
    }
}

fn topic_of(request: &Request) -> Result<&TopicRef, Failure> {
    match request {
        Request::Topic(topic, _)
        | Request::Trail(topic, _)
        | Request::OpenPublisher(OpenPublisher { topic, .. }) => Ok(topic),
        Request::Subscribe(subscribe) => Ok(&subscribe.topic),
        Request::Read(read) => Ok(&read.topic),
        _ => Err(Code::Protocol.because("this request does not open a channel")),
    }
}

/// The `Hello` of the next relay, if the channel may travel on.
fn onward(arrived: &Hello, to_leader: bool) -> Result<Hello, Failure> {
    if arrived.to_leader || (arrived.proxied && !to_leader) {
        return Err(Code::Unavailable.because("the topic or its leader has just moved; try again"));
    }
    Ok(Hello { proxied: true, to_leader, ..Hello::default() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_channel_goes_to_a_member_and_to_its_leader_and_no_further() {
        let hops = |wishes: &[bool]| {
            let next =
                |hello: &mut Hello, &to_leader| onward(hello, to_leader).ok().map(|next| *hello = next);
            wishes.iter().scan(Hello::default(), next).count()
        };
        assert_eq!(hops(&[false, true, true]), 2);
        assert_eq!(hops(&[false, true, false]), 2);
        assert_eq!(hops(&[false, false]), 1);
        assert_eq!(hops(&[true, true]), 1);
        assert_eq!(hops(&[true, false]), 1);
    }
}
