//! A repository in a child process.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use restante_protocol::Name;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use crate::commands::serve::{JOINED, LISTENING_ON};
use crate::error::{Cannot, Exit, Result};

pub struct Child {
    pub name: Name,
    /// Known once it has joined.
    pub address: String,
    process: tokio::process::Child,
}

impl Child {
    /// Starts it on a free port. Without `join` it founds the cluster.
    pub fn spawn(name: &str, folder: &Path, join: Option<&str>) -> Result<Self> {
        let mut command = Command::new(std::env::current_exe().cannot("find this program")?);
        // The user's own settings could point it at a real cluster.
        let foreign =
            std::env::vars_os().filter(|(name, _)| !name.as_encoded_bytes().starts_with(b"RESTANTE_"));
        command.env_clear().envs(foreign).env("RESTANTE_LOG", "error");
        command.args(["serve", "--listen", "127.0.0.1:0", "--name", name, "--data"]).arg(folder.join(name));
        command.args(join.iter().flat_map(|address| ["--join", address]));
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped()).kill_on_drop(true);
        let process = command.spawn().cannot(format_args!("start repository {name}"))?;
        Ok(Self { name: Name::new(name)?, address: String::new(), process })
    }

    pub async fn wait_until_joined(&mut self, timeout: Duration) -> Result {
        let mut lines = BufReader::new(self.process.stderr.take().expect("stderr is a pipe")).lines();
        let mut last = String::new();
        let joined = async {
            while let Ok(Some(line)) = lines.next_line().await {
                if let Some((_, rest)) = line.split_once(LISTENING_ON) {
                    self.address = rest.split(' ').next().unwrap_or_default().into();
                } else if line.ends_with(JOINED) {
                    return true;
                }
                last = line;
            }
            false
        };
        if tokio::time::timeout(timeout, joined).await != Ok(true) {
            return Err(Exit::Failed.because(format_args!("repository {} did not start: {last}", self.name)));
        }
        // A full pipe would block it.
        tokio::spawn(async move { while let Ok(Some(_)) = lines.next_line().await {} });
        Ok(())
    }

    /// `kill -9`, and waits for its end.
    pub async fn kill(&mut self) -> Result {
        self.process.kill().await.cannot(format_args!("kill repository {}", self.name))
    }
}
