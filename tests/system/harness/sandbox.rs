use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use super::{Cli, Port};

/// A working directory and a `RESTANTE_HOME` of the test's own, with no cluster.
pub struct Sandbox {
    folder: TempDir,
    /// Stands in for the default address, so that no test calls a developer's own repository.
    nowhere: Port,
}

impl Sandbox {
    pub fn new() -> Self {
        Self { folder: TempDir::with_prefix("restante-test-").unwrap(), nowhere: Port::reserve() }
    }

    /// A path in the directory where commands run.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// The text of a file there, which is empty until the file exists.
    pub fn read(&self, name: &str) -> String {
        match std::fs::read(self.path(name)) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => String::new(),
            bytes => String::from_utf8_lossy(&bytes.unwrap()).into_owned(),
        }
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), content).unwrap();
    }

    /// `restante` with these arguments, which are split at spaces.
    pub fn cli(&self, arguments: &str) -> Cli {
        let mut command = Command::new(env!("CARGO_BIN_EXE_restante"));
        for (name, _) in std::env::vars_os() {
            if name.to_string_lossy().starts_with("RESTANTE_") && name != "RESTANTE_LOG" {
                command.env_remove(name);
            }
        }
        command
            .args(arguments.split_whitespace())
            .current_dir(self.folder.path())
            .env("RESTANTE_HOME", self.path("home"))
            .env("RESTANTE_SERVER", self.nowhere.address());
        Cli::new(command)
    }
}
