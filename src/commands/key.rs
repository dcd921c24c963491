//! `restante key`.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use restante_protocol::SecretKey;

use crate::error::{Cannot, Exit, Result};
use crate::global::Global;
use crate::keys;
use crate::output::{Row, print_value};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a key, and print its public half
    New { file: PathBuf },
    /// Print the public half of your key
    Show {
        /// Another key file
        file: Option<PathBuf>,
    },
}

pub async fn run(command: Command, global: &Global) -> Result {
    match command {
        Command::New { file } => {
            match keys::write_new(&file, &SecretKey::from_seed(&keys::random_secret()?)) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                    Err(Exit::Failed.because(format_args!("{} exists: name a new file", file.display())))
                }
                written => written.cannot(format_args!("write {}", file.display())),
            }?;
            show(&file, global)
        }
        Command::Show { file: Some(file) } => show(&file, global),
        Command::Show { file: None } => show(&global.key_path()?, global),
    }
}

fn show(file: &Path, global: &Global) -> Result {
    let key = keys::read(file)?.public().to_string();
    let row = Row::default().with("public_key", key.as_str()).with("file", &*file.to_string_lossy());
    print_value(global.json, &key, row)
}
