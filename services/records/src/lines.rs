//! Reads numbered lines that end in LF, CRLF or CR, and lets a caller put them back.

use std::collections::VecDeque;
use std::io::{self, BufRead};

use encoding_rs::{Encoding, UTF_8};

use crate::text::{self, Source};
use crate::{MAX_RECORD_BYTES, Notes, Options};

/// The length from which [`Lines::splits_long_lines`] applies.
const PIECE_BYTES: usize = 64 << 10;

#[derive(Clone)]
pub(crate) struct Line {
    pub number: u64,
    pub text: String,
    /// Why the line could not be read in full.
    pub error: Option<String>,
}

impl Line {
    /// Stands in for text that cannot be given at all.
    pub fn unreadable(number: u64, cause: String) -> Self {
        Self { number, text: char::REPLACEMENT_CHARACTER.into(), error: Some(cause) }
    }

    /// Whether the line holds no data. Old programs end a file with Ctrl-Z, a crash can leave zero
    /// bytes, and pasted text can have a code fence.
    pub fn is_blank(&self) -> bool {
        let text =
            self.text.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\x1a' | '\0'));
        let is_fence =
            text.strip_prefix("```").is_some_and(|name| name.chars().all(char::is_alphabetic));
        self.error.is_none() && (text.is_empty() || is_fence)
    }
}

#[derive(Default)]
pub(crate) struct Lines {
    text: Option<Source>,
    /// This stays `None` while every line is ASCII, which may be far into the file.
    encoding: Option<&'static Encoding>,
    notes: Notes,
    put_back: VecDeque<Line>,
    count: u64,
    /// The byte at which the last line, or the last piece of one, ended.
    ended_at: Option<u8>,
    /// Gives a long line in pieces that share its number, each cut before a `{`. This keeps a JSON
    /// array on one line from being held whole.
    pub splits_long_lines: bool,
}

impl Lines {
    pub fn new(text: Source, encoding: Option<&'static Encoding>, options: &Options) -> Self {
        Self { text: Some(text), encoding, notes: options.notes.clone(), ..Self::default() }
    }

    pub fn of(lines: &[Line]) -> Self {
        Self { put_back: lines.iter().cloned().collect(), ..Self::default() }
    }

    pub fn put_back(&mut self, lines: Vec<Line>) {
        lines.into_iter().rev().for_each(|line| self.put_back.push_front(line));
    }

    pub fn next_non_blank(&mut self) -> io::Result<Option<Line>> {
        loop {
            match self.next()? {
                Some(line) if line.is_blank() => {}
                line => return Ok(line),
            }
        }
    }

    pub fn next(&mut self) -> io::Result<Option<Line>> {
        if let Some(line) = self.put_back.pop_front() {
            return Ok(Some(line));
        }
        let is_new_line = self.ended_at != Some(b'{');
        let Some((mut bytes, length)) = self.next_bytes()? else { return Ok(None) };
        if self.encoding.is_none()
            && !bytes.is_ascii()
            && length <= MAX_RECORD_BYTES
            && let Some(rest) = self.text.take()
        {
            // The line is read again, with its end, through the decoder.
            bytes.extend(self.ended_at.take());
            let (text, encoding) = text::detect(bytes, rest, &self.notes)?;
            self.text = Some(text);
            self.encoding = Some(encoding);
            return self.next();
        }
        self.count += u64::from(is_new_line);
        if self.count == 1 && bytes.windows(3).any(|it| matches!(it, [0, 1..=255, 0])) {
            return Err(io::Error::other(
                "it has zero bytes between its characters; if it is UTF-16 without a byte order \
                 mark, give --encoding utf-16le or --encoding utf-16be",
            ));
        }
        let is_decoded = self.encoding.is_some_and(|encoding| encoding != UTF_8);
        Ok(Some(line(self.count, bytes, length, is_decoded)))
    }

    /// Returns a line without its ending, and its length. A line that is too long is truncated.
    fn next_bytes(&mut self) -> io::Result<Option<(Vec<u8>, usize)>> {
        let Some(text) = &mut self.text else { return Ok(None) };
        let mut bytes = Vec::new();
        let mut length = 0;
        loop {
            let buffer = text.fill_buf()?;
            if self.ended_at.take() == Some(b'\r') && buffer.first() == Some(&b'\n') {
                text.consume(1);
                continue;
            }
            if buffer.is_empty() && length == 0 {
                return Ok(None);
            }
            let splits = self.splits_long_lines && length >= PIECE_BYTES;
            let is_end = |byte: &u8| matches!(byte, b'\n' | b'\r') || (splits && *byte == b'{');
            let end = buffer.iter().position(is_end);
            let piece = &buffer[..end.unwrap_or(buffer.len())];
            let is_last = end.is_some() || buffer.is_empty();
            length += piece.len();
            if length <= MAX_RECORD_BYTES {
                bytes.extend_from_slice(piece);
            }
            self.ended_at = end.map(|end| buffer[end]);
            let taken = piece.len() + usize::from(matches!(self.ended_at, Some(b'\n' | b'\r')));
            text.consume(taken);
            if is_last {
                return Ok(Some((bytes, length)));
            }
        }
    }
}

fn line(number: u64, bytes: Vec<u8>, length: usize, is_decoded: bool) -> Line {
    const NOT_TEXT: &str =
        "some bytes are not text in the file's encoding; save it as UTF-8, or give --encoding";
    let (text, error) = match String::from_utf8(bytes) {
        _ if length > MAX_RECORD_BYTES => {
            let cause = format!(
                "the line is longer than {MAX_RECORD_BYTES} bytes; put each record on its own"
            );
            return Line::unreadable(number, cause);
        }
        Ok(text) if is_decoded && text.contains(char::REPLACEMENT_CHARACTER) => {
            (text, Some(NOT_TEXT.to_owned()))
        }
        // Files that were joined with `cat` keep each one's mark.
        Ok(text) => (text.strip_prefix('\u{feff}').map(str::to_owned).unwrap_or(text), None),
        Err(error) => {
            (String::from_utf8_lossy(error.as_bytes()).into_owned(), Some(NOT_TEXT.to_owned()))
        }
    };
    Line { number, text, error }
}
