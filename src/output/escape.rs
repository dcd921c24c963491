//! Keeps users' text from controlling a terminal, a page or a spreadsheet.

use std::fmt::Write;

/// Control characters, and the marks that reorder the text around them.
fn is_unsafe(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Text that stays on one line.
pub fn line(bytes: impl AsRef<[u8]>) -> String {
    escape(bytes.as_ref(), &[])
}

/// Text that keeps its newlines and tabs.
pub fn block(bytes: impl AsRef<[u8]>) -> String {
    escape(bytes.as_ref(), &['\n', '\t'])
}

fn escape(bytes: &[u8], kept: &[char]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            match c {
                _ if !is_unsafe(c) || kept.contains(&c) => text.push(c),
                _ if c.is_ascii() => text.extend((c as u8).escape_ascii().map(char::from)),
                _ => text.extend(c.escape_unicode()),
            }
        }
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    text
}

/// The same JSON value, with escapes for the unsafe characters that JSON lets through.
pub fn json(json: &str) -> String {
    let mut text = String::with_capacity(json.len());
    for c in json.chars() {
        if is_unsafe(c) {
            write!(text, "\\u{:04x}", u32::from(c)).expect("a string takes any text");
        } else {
            text.push(c);
        }
    }
    text
}

/// Text for an element or a quoted attribute.
pub fn html(text: &str) -> String {
    let entities = [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('"', "&quot;"), ('\'', "&#39;")];
    entities.into_iter().fold(line(text), |text, (c, entity)| text.replace(c, entity))
}

/// A quoted field. An apostrophe goes before whatever a spreadsheet could take for a formula, also
/// after a semicolon, at which some split a line whatever the quotes.
pub fn csv(text: &str) -> String {
    let guard = |part: &str| {
        let is_formula = part.trim_start_matches([' ', '"']).starts_with(['=', '+', '-', '@']);
        format!("{}{}", if is_formula { "'" } else { "" }, part.replace('"', "\"\""))
    };
    format!("\"{}\"", Vec::from_iter(line(text).split(';').map(guard)).join(";"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn controls_and_stray_bytes_become_text() {
        assert_eq!(line(b"\x1b[2J\r\n\xff \xc3\xa9"), r"\x1b[2J\r\n\xff é");
        assert_eq!(line("\u{9b}\u{202e}"), r"\u{9b}\u{202e}");
        assert_eq!(block("a\tb\nc\x07"), "a\tb\nc\\x07");
    }

    #[test]
    fn markup_and_formulas_become_text() {
        assert_eq!(html("<a b='c'>&\"\x1b"), r"&lt;a b=&#39;c&#39;&gt;&amp;&quot;\x1b");
        assert_eq!(csv("=1+1,\"a\"\n; @b;c-d"), r#""'=1+1,""a""\n;' @b;c-d""#);
    }

    #[test]
    fn escaped_json_means_the_same() {
        let value = "\x1b\x7f\u{9b}\u{2066}é";
        let escaped = json(&serde_json::to_string(value).unwrap());
        assert!(!escaped.chars().any(is_unsafe));
        assert_eq!(serde_json::from_str::<String>(&escaped).unwrap(), value);
    }
}
