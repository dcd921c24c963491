//! `restante bundle`.

use std::time::Duration;

use restante_client::Topic;
use restante_protocol::{BundleInfo, MemberInfo, Name, Role};

use super::waiting::while_advancing;
use crate::error::Result;
use crate::global::Global;
use crate::limits::HANDOVER_INTERVAL;
use crate::output::{Force, Progress, Row, print_check, print_table, status};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List a topic's members
    #[command(visible_alias = "list")]
    Ls { topic: Name },
    /// Add a member or change its role, and wait until it has caught up
    #[command(visible_alias = "create")]
    Add {
        topic: Name,
        repository: Name,
        #[arg(long, value_enum, default_value = "voter")]
        role: RoleName,
        #[command(flatten)]
        force: Force,
    },
    /// Remove a member with its copy, and wait until it has left
    #[command(visible_alias = "delete")]
    Rm {
        topic: Name,
        repository: Name,
        #[command(flatten)]
        force: Force,
    },
    /// Make a voter the leader
    Lead { topic: Name, repository: Name },
    /// Exit 0 if every member is whole and their content is equal
    Check { topic: Name },
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum RoleName {
    /// It counts toward the majority that stores a write
    Voter,
    /// It holds a copy and serves reads, and never votes
    Replay,
}

pub async fn run(command: Command, global: &Global) -> Result {
    match command {
        Command::Ls { topic } => {
            let bundle = global.topic(&topic).await?.bundle().await?;
            print_table(global.json, bundle.members.iter().map(row))
        }
        Command::Add { topic, repository, role, force } => {
            let role = match role {
                RoleName::Voter => Role::Voter,
                RoleName::Replay => Role::Replay,
            };
            add(&global.topic(&topic).await?, &repository, role, &force, global.timeout).await
        }
        Command::Rm { topic: name, repository, force } => {
            let topic = global.topic(&name).await?;
            force.confirm(format_args!("remove the copy of topic {name} from {repository}"))?;
            topic.remove_member(repository.as_str()).await?;
            settle(&topic, global.timeout).await?;
            status(format_args!("{repository} has left the bundle of {name}"));
            Ok(())
        }
        Command::Lead { topic, repository } => {
            lead(&global.topic(&topic).await?, &repository, global.timeout).await
        }
        Command::Check { topic } => {
            let report = global.topic(&topic).await?.check_bundle().await?;
            print_check(global.json, &report, format_args!("the members of {topic} are whole and equal"))
        }
    }
}

async fn add(topic: &Topic, repository: &Name, role: Role, force: &Force, timeout: Duration) -> Result {
    let name = topic.name();
    let votes = |member: &MemberInfo| member.name == *repository && member.role == Role::Voter;
    if role != Role::Voter && topic.bundle().await?.members.iter().any(votes) {
        force.confirm(format_args!("take the vote in topic {name} from {repository}"))?;
    }
    topic.add_member(repository.as_str(), role).await?;
    settle(topic, timeout).await?;
    status(format_args!("{repository} is a {} member of {name}", role_name(role)));
    Ok(())
}

/// Waits until the bundle has followed every change, and shows how far the newcomers are.
pub async fn settle(topic: &Topic, timeout: Duration) -> Result {
    let progress = Progress::new();
    let show = |bundle: &BundleInfo| {
        let newest = bundle.members.iter().map(|member| member.last_seq).max().unwrap_or(0);
        match bundle.members.iter().filter(|member| member.joining).min_by_key(|member| member.last_seq) {
            Some(slowest) => {
                progress.show(format!("{} is catching up", slowest.name), slowest.last_seq, newest)
            }
            None => progress.show("changing the members".into(), newest, newest),
        }
    };
    while_advancing(timeout, topic.wait_for_bundle(show), async || unsettled(topic).await).await?;
    Ok(())
}

/// The members that are on their way in or out, and how far the newcomers are.
pub async fn unsettled(topic: &Topic) -> restante_client::Result<Vec<(Name, Option<u64>)>> {
    let moving = topic.bundle().await?.members.into_iter().filter(|member| member.joining || member.leaving);
    Ok(moving.map(|member| (member.name, member.joining.then_some(member.last_seq))).collect())
}

async fn lead(topic: &Topic, repository: &Name, timeout: Duration) -> Result {
    topic.lead(repository.as_str()).await?;
    let leads = async {
        while !topic.bundle().await?.members.iter().any(|member| member.leader && member.name == *repository)
        {
            tokio::time::sleep(HANDOVER_INTERVAL).await;
        }
        Ok(())
    };
    while_advancing(timeout, leads, async || Ok(())).await?;
    status(format_args!("{repository} leads {}", topic.name()));
    Ok(())
}

fn role_name(role: Role) -> &'static str {
    if role == Role::Voter { "voter" } else { "replay" }
}

fn row(member: &MemberInfo) -> Row {
    Row::default()
        .with("name", &member.name)
        .with("role", role_name(member.role))
        .with("leader", member.leader)
        .with("up", member.up)
        .with("last_seq", member.last_seq)
        .with("joining", member.joining)
        .with("leaving", member.leaving)
        .with("problem", member.problem.as_deref())
}
