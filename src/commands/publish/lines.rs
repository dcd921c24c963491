//! Cuts a stream of bytes into lines, without copying them.
//!
//! A line ends at LF or CRLF, or at the end of the input. A UTF-8 byte-order mark is dropped. Any
//! other byte is payload. No more than one line and one read are ever held.

use bytes::{Buf, Bytes, BytesMut};
use restante_protocol::limits::MAX_PAYLOAD_BYTES;

use crate::error::{Error, Exit, Result};

const UTF8_MARK: &[u8] = b"\xef\xbb\xbf";
const UTF16_MARKS: [&[u8]; 2] = [b"\xff\xfe", b"\xfe\xff"];

#[derive(Default)]
pub struct Lines {
    buffer: BytesMut,
    /// How much of the buffer is known to hold no LF.
    searched: usize,
    taken: u64,
    past_mark: bool,
    ended: bool,
}

impl Lines {
    /// Where to append more input.
    pub fn buffer(&mut self) -> &mut BytesMut {
        &mut self.buffer
    }

    /// Notes that no more input will come.
    pub fn end(&mut self) {
        self.ended = true;
    }

    pub fn has_ended(&self) -> bool {
        self.ended
    }

    /// The next line, or `None` until there is more input.
    pub fn take(&mut self) -> Result<Option<Bytes>> {
        if !self.past_mark && !self.pass_mark()? {
            return Ok(None);
        }
        let (length, ending) = match memchr::memchr(b'\n', &self.buffer[self.searched..]) {
            Some(at) if self.buffer[..self.searched + at].ends_with(b"\r") => (self.searched + at - 1, 2),
            Some(at) => (self.searched + at, 1),
            None if self.ended && !self.buffer.is_empty() => (self.buffer.len(), 0),
            // The one byte more may be the CR of a CRLF.
            None if self.buffer.len() > MAX_PAYLOAD_BYTES + 1 => return Err(self.overlong()),
            None => {
                self.searched = self.buffer.len();
                return Ok(None);
            }
        };
        if length > MAX_PAYLOAD_BYTES {
            return Err(self.overlong());
        }
        let line = self.buffer.split_to(length).freeze();
        self.buffer.advance(ending);
        self.searched = 0;
        self.taken += 1;
        Ok(Some(line))
    }

    /// Whether enough has come to tell if the input begins with a byte-order mark.
    fn pass_mark(&mut self) -> Result<bool> {
        if UTF16_MARKS.iter().any(|mark| self.buffer.starts_with(mark)) {
            return Err(Exit::Failed
                .because("the input is UTF-16: convert it first, with `iconv -f UTF-16 -t UTF-8`"));
        }
        if self.buffer.starts_with(UTF8_MARK) {
            self.buffer.advance(UTF8_MARK.len());
        } else if !self.ended && UTF16_MARKS.iter().chain([&UTF8_MARK]).any(|m| m.starts_with(&self.buffer)) {
            return Ok(false);
        }
        self.past_mark = true;
        Ok(true)
    }

    fn overlong(&self) -> Error {
        Exit::Failed.because(format_args!(
            "line {} is longer than an event's limit of {MAX_PAYLOAD_BYTES} bytes (1MiB)",
            self.taken + 1
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split(input: &[u8], read_bytes: usize) -> Result<Vec<Bytes>> {
        let (mut lines, mut found) = (Lines::default(), Vec::new());
        let mut reads = input.chunks(read_bytes);
        while !lines.has_ended() {
            match reads.next() {
                Some(read) => lines.buffer().extend_from_slice(read),
                None => lines.end(),
            }
            while let Some(line) = lines.take()? {
                found.push(line);
            }
        }
        Ok(found)
    }

    #[test]
    fn the_lines_do_not_depend_on_where_reads_end() {
        let cases: [(&[u8], &[&[u8]]); 8] = [
            (b"", &[]),
            (b"\n", &[b""]),
            (b"a\r\n\r\nb\n\nc", &[b"a", b"", b"b", b"", b"c"]),
            (b"a\rb\r\r\nc\r", &[b"a\rb\r", b"c\r"]),
            (b"\xef\xbb\xbfa\n\xef\xbb\xbfb\n", &[b"a", b"\xef\xbb\xbfb"]),
            (b"\xef\xbb\xbf", &[]),
            (b"\xef\xbb", &[b"\xef\xbb"]),
            (b"\xff\n\xff\xfe\x00\n", &[b"\xff", b"\xff\xfe\x00"]),
        ];
        for (input, expected) in cases {
            for read_bytes in 1..=input.len().max(1) {
                assert_eq!(split(input, read_bytes).unwrap(), expected, "{input:?} by {read_bytes}");
            }
        }
    }

    #[test]
    fn a_short_first_line_is_not_held_back() {
        let mut lines = Lines::default();
        lines.buffer().extend_from_slice(b"\n");
        assert_eq!(lines.take().unwrap().unwrap(), "");
    }

    #[test]
    fn utf16_is_refused() {
        for input in [b"\xff\xfea\x00\n\x00", b"\xfe\xff\x00a\x00\n"] {
            assert!(split(input, 1).unwrap_err().message.contains("UTF-16"));
        }
    }

    #[test]
    fn the_limit_is_exact() {
        let longest = vec![b'x'; MAX_PAYLOAD_BYTES];
        assert_eq!(split(&[&longest[..], b"\r\n"].concat(), MAX_PAYLOAD_BYTES + 1).unwrap(), [&longest]);
        for ending in [&b"x\n"[..], b"x"] {
            let error = split(&[b"a\n", &longest[..], ending].concat(), 4096).unwrap_err();
            assert!(error.message.starts_with("line 2 "), "{error:?}");
        }
    }

    #[test]
    fn an_overlong_line_fails_before_it_ends() {
        let mut lines = Lines::default();
        lines.buffer().resize(MAX_PAYLOAD_BYTES + 2, b'x');
        assert!(lines.take().is_err());
    }
}
