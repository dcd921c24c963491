//! `restante audit`.

mod describe;
pub mod export;
mod find;
mod inputs;
mod log;
mod owed;
mod prove;
mod report;
mod source;
mod verify;

use restante_protocol::Name;

pub use self::export::write as write_export;
pub use self::inputs::Folder;
pub use self::verify::sentences;
use crate::error::Result;
use crate::global::Global;
use crate::output::{Cell, Row, print_details, write};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print the trail's size and root, signed by its voters, to keep for a later `verify --since`
    Checkpoint { topic: Name },
    /// Write the trail and a signed checkpoint into a new directory
    Export(export::Args),
    /// Write the trail that a topic's backup holds into a new directory, as an export
    Unpack { backup: std::path::PathBuf, dir: std::path::PathBuf },
    /// Check an export or a proof, offline, and say what it proves
    Verify(verify::Args),
    /// Say which event has a payload, and what each subscription did with it
    Find(find::Args),
    /// Print the proof that an event was stored, and that a subscription acknowledged it
    Prove(prove::Args),
    /// Print the trail's records
    Log(log::Args),
    /// Sum up the trail for each subscription and publisher
    Report(report::Args),
}

pub async fn run(command: Command, global: &Global) -> Result {
    match command {
        Command::Checkpoint { topic } => checkpoint(&topic, global).await,
        Command::Export(args) => export::run(args, global).await,
        Command::Unpack { backup, dir } => super::backup::restore::unpack_trail(&backup, &dir),
        Command::Verify(args) => verify::run(args, global.json),
        Command::Find(args) => find::run(args, global).await,
        Command::Prove(args) => prove::run(args, global).await,
        Command::Log(args) => log::run(args, global).await,
        Command::Report(args) => report::run(args, global).await,
    }
}

async fn checkpoint(topic: &Name, global: &Global) -> Result {
    let note = global.connect().await?.trail(topic.as_str()).await?.checkpoint().await?;
    if !global.json {
        return write(note.to_string().as_bytes());
    }
    let text = |value: &dyn ToString| Cell::from(value.to_string().as_str());
    let row = Row::default()
        .with("origin", text(&note.checkpoint.origin))
        .with("records", note.checkpoint.size)
        .with("root", text(&note.checkpoint.root))
        .with("checkpoint", text(&note));
    print_details(true, row)
}
