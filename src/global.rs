//! The options that every command takes, and the cluster that they lead to.

use std::path::PathBuf;
use std::time::Duration;

use restante_client::{Client, ConnectOptions, Topic};
use restante_protocol::Name;

use crate::contexts::Contexts;
use crate::error::{Exit, Result};
use crate::keys;
use crate::values::{self, Parsed};

const DEFAULT_SERVER: &str = "127.0.0.1:7400";

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct Global {
    /// Repositories to call; one that is up is enough [env: RESTANTE_SERVER] [default: 127.0.0.1:7400]
    #[arg(short, long, global = true, value_name = "ADDR", value_delimiter = ',', value_parser = values::address)]
    server: Vec<String>,
    /// Call the repositories of a saved context [env: RESTANTE_CONTEXT]
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<Name>,
    /// Your key [env: RESTANTE_KEY] [default: one made on first use, under RESTANTE_HOME]
    #[arg(long, global = true, value_name = "FILE")]
    key: Option<PathBuf>,
    /// Print one JSON object a line
    #[arg(long, global = true)]
    pub json: bool,
    /// How long to keep trying while the cluster does not answer
    #[arg(long, global = true, value_name = "DURATION", default_value = "30s", value_parser = values::duration)]
    pub timeout: Duration,
}

impl Global {
    pub fn options(&self) -> Result<ConnectOptions> {
        let options = ConnectOptions::new().timeout(self.timeout);
        // An open cluster needs no key, so a home folder that cannot hold one must not stop us.
        let Ok(path) = self.key_path() else { return Ok(options) };
        Ok(options.key(keys::read(&path)?))
    }

    /// The file of `--key`, or of `RESTANTE_KEY`, or the default one.
    pub fn key_path(&self) -> Result<PathBuf> {
        let variable = || std::env::var_os("RESTANTE_KEY").filter(|path| !path.is_empty()).map(PathBuf::from);
        self.key.clone().or_else(variable).map_or_else(keys::default_path, Ok)
    }

    pub async fn connect(&self) -> Result<Client> {
        Ok(self.options()?.connect(&self.servers()?.join(",")).await?)
    }

    pub async fn topic(&self, name: &Name) -> Result<Topic> {
        self.topic_via(name, None).await
    }

    /// A topic whose sessions only the repository `via` steers, if one is named.
    pub async fn topic_via(&self, name: &Name, via: Option<&Name>) -> Result<Topic> {
        let options = via.iter().fold(self.options()?, |options, via| options.via(via.as_str()));
        Ok(options.connect(&self.servers()?.join(",")).await?.topic(name.as_str()).await?)
    }

    /// The addresses of `--server` or else `RESTANTE_SERVER`.
    pub fn given_servers(&self) -> Result<Option<Vec<String>>> {
        if !self.server.is_empty() {
            return Ok(Some(self.server.clone()));
        }
        variable("RESTANTE_SERVER", |list| list.split(',').map(values::address).collect())
    }

    /// Flags come before variables, and those before the current context.
    pub fn servers(&self) -> Result<Vec<String>> {
        if (self.context.is_none() || !self.server.is_empty())
            && let Some(servers) = self.given_servers()?
        {
            return Ok(servers);
        }
        let named = match &self.context {
            Some(name) => Some(name.clone()),
            None => variable("RESTANTE_CONTEXT", |name| Name::new(name).map_err(|bad| bad.message))?,
        };
        let saved = Contexts::load()?;
        match named.as_ref().or(saved.current.as_ref()) {
            Some(name) => Ok(saved.get(name)?.servers.clone()),
            None => Ok(vec![DEFAULT_SERVER.into()]),
        }
    }
}

/// An environment variable. An empty one is not set.
pub fn variable<T>(name: &str, parse: impl FnOnce(&str) -> Parsed<T>) -> Result<Option<T>> {
    let Some(value) = std::env::var_os(name).filter(|value| !value.is_empty()) else { return Ok(None) };
    let value = value.to_string_lossy();
    parse(&value).map(Some).map_err(|error| Exit::Usage.because(format_args!("{name} is {value:?}: {error}")))
}
