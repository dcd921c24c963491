//! `restante key`.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use restante_protocol::SecretKey;

use crate::contexts::{Context, Contexts};
use crate::error::{Cannot, Error, Exit, Result};
use crate::global::Global;
use crate::keys;
use crate::output::{Row, print_value, status};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a key, and print its public half
    New { file: PathBuf },
    /// Print the public half of your key
    Show {
        /// Another key file
        file: Option<PathBuf>,
    },
    /// Replace your key, in the cluster and in its file; what the old one signed still verifies
    Rotate,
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
        Command::Rotate => rotate(global).await,
    }
}

/// The new key is on the disk before the cluster hears of it, so running this again finishes it.
async fn rotate(global: &Global) -> Result {
    let (target, path) = (global.target()?, global.key_path()?);
    let (old, pending) = (keys::read(&path)?, path.with_added_extension("new"));
    if target.pin.is_none() {
        return Err(Exit::Failed
            .because("only a secured cluster knows keys: name its context, or use `restante key new`"));
    }
    if !pending.exists() {
        let new = SecretKey::from_seed(&keys::random_secret()?);
        keys::write_new(&pending, &new).cannot(format_args!("write {}", pending.display()))?;
    }
    let (new, options, servers) =
        (keys::read(&pending)?, global.options_for(&target)?, target.servers.join(","));
    let rotated = async { options.clone().connect(&servers).await?.rotate_key(&new).await }.await;
    if let Err(error) = rotated {
        let user = async { options.key(new.clone()).connect(&servers).await?.whoami().await }.await;
        if !user.is_ok_and(|user| user.key == Some(new.public())) {
            return Err(Error::from(error).and("run it again to finish"));
        }
    }
    let kept = keep(&old, &path, &target)?;
    keys::replace(&pending, &path).cannot(format_args!("replace {}", path.display()))?;
    status(format_args!("replaced your key; the old one is in {}", kept.display()));
    show(&path, global)
}

/// Saves the old key beside `path`, and moves the contexts of other clusters that use it along.
fn keep(old: &SecretKey, path: &Path, target: &Context) -> Result<PathBuf> {
    let tag: String = old.public().as_bytes()[..4].iter().map(|byte| format!("{byte:02x}")).collect();
    let kept = path.with_added_extension(format!("old-{tag}"));
    if !kept.exists() {
        keys::write_new(&kept, old).cannot(format_args!("write {}", kept.display()))?;
    }
    let is_left_behind = |context: &Context| {
        let file = context.key.clone().map_or_else(keys::default_path, Ok);
        context.pin.is_some() && context.pin != target.pin && file.is_ok_and(|file| file == path)
    };
    if Contexts::load()?.contexts.values().any(is_left_behind) {
        let kept = std::path::absolute(&kept).cannot("find the old key")?;
        Contexts::update(|saved| {
            saved
                .contexts
                .values_mut()
                .filter(|it| is_left_behind(it))
                .for_each(|it| it.key = Some(kept.clone()));
            Ok(())
        })?;
    }
    Ok(kept)
}

fn show(file: &Path, global: &Global) -> Result {
    let key = keys::read(file)?.public().to_string();
    let row = Row::default().with("public_key", key.as_str()).with("file", &*file.to_string_lossy());
    print_value(global.json, &key, row)
}
