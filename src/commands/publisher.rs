//! `restante publisher`.

use restante_protocol::{Name, PublisherInfo};

use crate::error::Result;
use crate::global::Global;
use crate::output::{Force, Row, print_details, print_table, status};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List a topic's named publishers
    #[command(visible_alias = "list")]
    Ls { topic: Name },
    /// Show a publisher's counter
    #[command(visible_alias = "describe")]
    Info { topic: Name, publisher: Name },
    /// Hand a publisher's name and counter to another user
    Assign { topic: Name, publisher: Name, user: Name },
    /// Forget a publisher's counter; its events stay
    #[command(visible_alias = "delete")]
    Rm {
        topic: Name,
        publisher: Name,
        #[command(flatten)]
        force: Force,
    },
}

pub async fn run(command: Command, global: &Global) -> Result {
    match command {
        Command::Ls { topic } => {
            print_table(global.json, global.topic(&topic).await?.publishers().await?.iter().map(row))
        }
        Command::Info { topic, publisher } => {
            let info = global.topic(&topic).await?.publisher_info(publisher.as_str()).await?;
            print_details(global.json, row(&info))
        }
        Command::Assign { topic, publisher, user } => {
            global.topic(&topic).await?.assign_publisher(publisher.as_str(), user.as_str()).await?;
            status(format_args!("publisher {publisher} belongs to {user}"));
            Ok(())
        }
        Command::Rm { topic, publisher, force } => {
            let topic = global.topic(&topic).await?;
            topic.publisher_info(publisher.as_str()).await?;
            force.confirm(format_args!(
                "forget publisher {publisher}, so that its retries are stored again"
            ))?;
            topic.remove_publisher(publisher.as_str()).await?;
            status(format_args!("removed publisher {publisher}"));
            Ok(())
        }
    }
}

fn row(publisher: &PublisherInfo) -> Row {
    Row::default()
        .with("name", &publisher.name)
        .with("counter", publisher.counter)
        .with("last_seq", publisher.last_seq)
        .with("last_active", publisher.last_active)
        .with("owner", publisher.owner.as_ref())
}
