//! `pub --receipt`.

use std::fs::{self, OpenOptions};
use std::path::Path;

use restante_client::Topic;

use crate::error::{Cannot, Error, Exit, Result};

pub struct Receipt<'a> {
    file: &'a Path,
}

impl<'a> Receipt<'a> {
    /// Makes sure that the file can be written, before anything is published.
    pub fn prepare(file: &'a Path) -> Result<Self> {
        let is_new = file.symlink_metadata().is_err();
        let opened = OpenOptions::new().create(true).append(true).open(file);
        let tried = opened.and_then(|_| if is_new { fs::remove_file(file) } else { Ok(()) });
        tried.cannot(format_args!("write the receipt to {file:?}"))?;
        Ok(Self { file })
    }

    pub async fn fetch(self, topic: &Topic, seq: Option<u64>) -> Result {
        let seq = seq.ok_or_else(|| {
            Exit::Failed
                .because("there is no receipt: nothing was published, or its number is no longer known")
        })?;
        let written = async {
            let proof = topic.receipt(seq).await?.to_json();
            fs::write(self.file, proof).cannot(format_args!("write the receipt to {:?}", self.file))
        };
        written.await.map_err(|error: Error| {
            let name = topic.name();
            error.and(format_args!(
                "event {seq} is stored, and `restante audit prove {name} {seq}` gives its receipt"
            ))
        })
    }
}
