//! Keeps tokens and invitations out of files that others can read, and out of errors.

use std::os::fd::AsFd;

use rustix::fs::{FileType, Mode, fchmod, fstat};

use super::status;

/// How a join token, a bearer token and an invitation begin.
const PREFIXES: [&str; 3] = ["rsj_", "rst_", "rsi1_"];
/// A word that is shorter is a name, or too small a part of a secret to matter.
const LEAST_SECRET_BYTES: usize = 24;

/// A shell makes the file of `> token` readable by all.
pub fn make_stdout_private() {
    let stdout = std::io::stdout();
    let is_new_file = fstat(stdout.as_fd())
        .is_ok_and(|file| FileType::from_raw_mode(file.st_mode).is_file() && file.st_size == 0);
    if is_new_file && let Err(error) = fchmod(stdout.as_fd(), Mode::RUSR | Mode::WUSR) {
        status(format_args!("warning: others may be able to read the secret's file: {error}"));
    }
}

/// For an error that may quote an argument, since a secret can be typed in the wrong place.
pub fn hide(text: &str) -> String {
    let is_apart = |c: char| !c.is_ascii_alphanumeric() && c != '_' && c != '-';
    let hide = |piece: &str| {
        let word = piece.trim_end_matches(is_apart);
        match PREFIXES.iter().find(|prefix| word.starts_with(**prefix) && word.len() >= LEAST_SECRET_BYTES) {
            Some(prefix) => format!("{prefix}...{}", &piece[word.len()..]),
            None => piece.to_owned(),
        }
    };
    text.split_inclusive(is_apart).map(hide).collect()
}
