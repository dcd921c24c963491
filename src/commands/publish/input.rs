//! Where the payloads of `pub` come from.

use std::fs::File;
use std::io::{IsTerminal, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use bytes::Bytes;
use restante_protocol::limits::MAX_PAYLOAD_BYTES;
use tokio::io::{AsyncReadExt, Stdin};

use super::Args;
use super::lines::Lines;
use crate::error::{Cannot, Exit, Result};
use crate::limits::INPUT_CHUNK_BYTES;
use crate::output::status;

pub enum Input {
    One(Option<Bytes>),
    Lines(Lines, Stdin),
}

impl Input {
    pub async fn open(args: &Args) -> Result<Self> {
        if let Some(text) = &args.text {
            return Ok(Self::One(Some(Bytes::copy_from_slice(text.as_bytes()))));
        }
        if let Some(path) = &args.file {
            return Ok(Self::One(Some(read_file(path)?)));
        }
        if std::io::stdin().is_terminal() {
            status("each line is an event; Ctrl-D ends the input");
        }
        let mut lines = Self::Lines(Lines::default(), tokio::io::stdin());
        if args.id.is_none() {
            return Ok(lines);
        }
        match (lines.next().await?, lines.next().await?) {
            (only, None) => Ok(Self::One(only)),
            _ => Err(Exit::Usage.because(
                "--id names one event, and stdin has several lines: use --as NAME --resume for those",
            )),
        }
    }

    pub fn is_lines(&self) -> bool {
        matches!(self, Self::Lines(..))
    }

    pub async fn next(&mut self) -> Result<Option<Bytes>> {
        let (lines, stdin) = match self {
            Self::One(payload) => return Ok(payload.take()),
            Self::Lines(lines, stdin) => (lines, stdin),
        };
        loop {
            let line = lines.take()?;
            if line.is_some() || lines.has_ended() {
                return Ok(line);
            }
            lines.buffer().reserve(INPUT_CHUNK_BYTES);
            if stdin.read_buf(lines.buffer()).await.cannot("read stdin")? == 0 {
                lines.end();
            }
        }
    }
}

fn read_file(path: &Path) -> Result<Bytes> {
    let reading = format!("read {}", path.display());
    let source: Box<dyn Read> =
        if path == "-" { Box::new(std::io::stdin()) } else { Box::new(File::open(path).cannot(&reading)?) };
    let mut payload = Vec::new();
    source.take(MAX_PAYLOAD_BYTES as u64 + 1).read_to_end(&mut payload).cannot(&reading)?;
    if payload.len() > MAX_PAYLOAD_BYTES {
        return Err(Exit::Failed.because(format_args!(
            "{} is larger than an event's limit of {MAX_PAYLOAD_BYTES} bytes (1MiB): publish it in pieces",
            path.display()
        )));
    }
    Ok(payload.into())
}
