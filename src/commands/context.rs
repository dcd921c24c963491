//! `restante context`.

use restante_protocol::Name;

use crate::contexts::{Context, Contexts};
use crate::error::{Error, Exit, Result};
use crate::global::Global;
use crate::invitation::Invitation;
use crate::output::{Cell, Force, Row, print_table, status};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Save --server, --key and --pin under a name; the first context becomes the current one
    #[command(visible_alias = "create")]
    Add {
        name: Name,
        /// Take the addresses and the pin from an invitation, and become its user with your key
        #[arg(long, value_name = "CODE")]
        invite: Option<String>,
    },
    /// List the contexts
    #[command(visible_alias = "list")]
    Ls,
    /// Make a context the current one
    Use { name: Name },
    /// Remove a context
    #[command(visible_alias = "delete")]
    Rm {
        name: Name,
        #[command(flatten)]
        force: Force,
    },
}

pub async fn run(command: Command, global: &Global) -> Result {
    match command {
        Command::Add { name, invite: None } => add(name, global),
        Command::Add { name, invite: Some(code) } => accept(&name, &code, global).await,
        Command::Ls => list(global),
        Command::Use { name } => {
            Contexts::update(|saved| {
                saved.get(&name)?;
                saved.current = Some(name.clone());
                Ok(())
            })?;
            status(format_args!("using context {name}"));
            Ok(())
        }
        Command::Rm { name, force } => remove(&name, &force),
    }
}

fn add(name: Name, global: &Global) -> Result {
    let context = global.given()?;
    if context.servers.is_empty() {
        return Err(Exit::Usage
            .because(format_args!("a context needs addresses: restante context add {name} -s HOST:PORT")));
    }
    save(&name, context)
}

async fn accept(name: &Name, code: &str, global: &Global) -> Result {
    let Invitation { secret, pin, servers } = Invitation::parse(code)?;
    // The code works once, so whatever can fail here is found before it is used.
    if Contexts::load()?.contexts.contains_key(name) {
        return Err(exists(name));
    }
    let servers = global.flagged_servers().unwrap_or(servers);
    let context = Context { servers, pin: Some(pin), ..global.given()? };
    let client = global.options_for(&context)?.invitation(secret).connect(&context.servers.join(",")).await?;
    status(format_args!("you are user {}", client.whoami().await?.name));
    save(name, Context { pin: client.pin(), ..context })
}

fn exists(name: &Name) -> Error {
    Exit::Failed.because(format_args!("context {name} exists: remove it first"))
}

fn save(name: &Name, context: Context) -> Result {
    let first = Contexts::update(|saved| {
        if saved.contexts.insert(name.clone(), context).is_some() {
            return Err(exists(name));
        }
        let first = saved.contexts.len() == 1;
        if first {
            saved.current = Some(name.clone());
        }
        Ok(first)
    })?;
    status(format_args!("saved context {name}{}", if first { ", and using it" } else { "" }));
    Ok(())
}

fn list(global: &Global) -> Result {
    let saved = Contexts::load()?;
    let rows = saved.contexts.iter().map(|(name, context)| {
        Row::default()
            .with("name", name)
            .with("current", saved.current.as_ref() == Some(name))
            .with("servers", Cell::list(&context.servers))
            .with("pin", context.pin.map(|pin| pin.to_string()).as_deref())
            .with("key", context.key.as_ref().map(|key| key.to_string_lossy()).as_deref())
    });
    print_table(global.json, rows)
}

fn remove(name: &Name, force: &Force) -> Result {
    Contexts::load()?.get(name)?;
    force.confirm(format_args!("remove context {name}"))?;
    Contexts::update(|saved| {
        saved.contexts.remove(name);
        saved.current.take_if(|current| current == name);
        Ok(())
    })?;
    status(format_args!("removed context {name}"));
    Ok(())
}
