//! The demo's end: its trail is verified with the cluster off, and then with one byte changed.

use std::fs;
use std::path::Path;

use restante_protocol::Name;
use restante_protocol::trail::export::RECORDS;
use restante_protocol::trail::verify::{Policy, verify_export};
use restante_protocol::trail::{Keys, VerifierKey};

use super::{Demo, SUBSCRIPTION, TOPIC};
use crate::commands::audit::{Folder, sentences, write_export};
use crate::error::{Cannot, Error, Exit, Result};

const FIRST_ACK: &str = r#""type":"ack","subscription":"billing","seqs":[[1"#;

impl Demo<'_> {
    pub(super) async fn audit(&mut self, through: usize, dir: &Path) -> Result {
        self.say("\n8. An auditor exports the trail, and verifies it with every repository switched off.")?;
        let client = self.connect(through, false).await?;
        let keys = Keys(
            client
                .repository_keys()
                .await?
                .into_iter()
                .map(|row| VerifierKey { name: row.name, key: row.key })
                .collect(),
        );
        write_export(client, &Name::new(TOPIC)?, dir, false).await?;
        for child in &mut self.children {
            child.kill().await?;
        }
        let signers = vec![(Name::new(SUBSCRIPTION)?, self.key.public())];
        let (policy, export) = (Policy { keys, signers, ..Policy::default() }, Folder::open(dir)?);
        for sentence in sentences(&verify_export(&export, &policy)?, &policy, false) {
            self.say(format!("   {sentence}"))?;
        }

        self.say(format!("\n9. Someone changes one byte, to hide that {SUBSCRIPTION} had order 1."))?;
        let records = fs::read_to_string(dir.join(RECORDS)).cannot("read the export")?;
        let forged = records.replacen(FIRST_ACK, &FIRST_ACK.replace('1', "2"), 1);
        fs::write(dir.join(RECORDS), forged).cannot("change the export")?;
        match verify_export(&export, &policy) {
            Ok(_) => Err(Exit::Unverified.because("the changed trail still verifies")),
            Err(problem) => self.say(format!("   {}", Error::from(problem).message)),
        }
    }
}
