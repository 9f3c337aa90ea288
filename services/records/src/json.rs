//! Reads JSON Lines, a JSON array, or one object after another.

use std::collections::VecDeque;
use std::io::{self, Read};

use belay_numbers::{TOO_LONG, rounded_number};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Deserializer, Value};

use crate::key_mapper::KeyMapper;
use crate::lines::{Line, Lines};
use crate::{Error, Format, MAX_RECORD_BYTES, Options, Record, RecordError, Records};

const UNCLOSED_ARRAY: &str =
    "the array is never closed, so the file may be cut short; check its end";

pub(crate) fn read(mut lines: Lines, format: Format, options: &Options) -> Result<Records, Error> {
    let texts: Box<dyn Iterator<Item = _> + Send> = match is_line_by_line(&mut lines, format)? {
        true => Box::new(std::iter::from_fn(move || lines.next_non_blank().transpose())),
        false => {
            lines.splits_long_lines = true;
            let mut stream = ValueStream { lines, ..ValueStream::default() };
            let texts = std::iter::from_fn(move || stream.next_value().transpose());
            Box::new(texts.filter(|text| !text.as_ref().is_ok_and(Line::is_blank)))
        }
    };
    let mapper = KeyMapper::new(options);
    Ok(Box::new(texts.map(move |text| {
        let Record { line, value } = parse(text?);
        Ok(Record { line, value: value.map(|value| mapper.map_keys(value)) })
    })))
}

fn is_line_by_line(lines: &mut Lines, format: Format) -> io::Result<bool> {
    let Some(first) = lines.next_non_blank()? else { return Ok(true) };
    let start = first.text.trim();
    let decision = match start {
        "{" | "[" => Some(false),
        _ if format == Format::JsonLines => Some(true),
        _ if start.starts_with('[') => Some(false),
        _ => serde_json::from_str::<Value>(start).ok().map(|_| true),
    };
    // The first line is either broken, or the start of a record that spans several.
    let second = if decision.is_none() { lines.next_non_blank()? } else { None };
    let decision =
        decision.unwrap_or(second.as_ref().is_some_and(|line| line.text.starts_with('{')));
    lines.put_back([first].into_iter().chain(second).collect());
    Ok(decision)
}

fn parse(Line { number, text, error }: Line) -> Record {
    let value = error.map_or(Ok(()), Err).and_then(|()| {
        serde_json::from_str(&text).map_err(|error| {
            let message = error.to_string();
            let cause = message.split(" at line ").next().unwrap_or(&message);
            let line = number + error.line().saturating_sub(1) as u64;
            let column = error.column();
            format!("this is not valid JSON: {cause} at line {line}, column {column}; correct the record")
        })
    });
    let value = value.and_then(|value| match rounded_number(&text) {
        Some(at) => Err(too_long(number, &text[..at])),
        None => Ok(value),
    });
    Record { line: number, value: value.map_err(RecordError::Malformed) }
}

/// The message leaves out the number itself, since it may be sensitive.
fn too_long(first_line: u64, before: &str) -> String {
    let line = first_line + before.matches('\n').count() as u64;
    let column = before.rsplit('\n').next().unwrap_or("").chars().count() + 1;
    format!("the number at line {line}, column {column} {TOO_LONG}; put it in quotes, as text")
}

/// Streams the text of each top-level value, or of each item of a top-level array.
#[derive(Default)]
struct ValueStream {
    lines: Lines,
    /// The text from the start of the current value on. It is kept so that it can be reread.
    buffer: VecDeque<u8>,
    /// How much of the buffer has been read.
    position: usize,
    /// The lines on which the buffer starts and ends.
    first_line: u64,
    last_line: u64,
    /// The latest line that could not be decoded.
    bad_line: Option<Line>,
    /// The line of the array's `[`, while it is open.
    array_line: Option<u64>,
}

impl ValueStream {
    fn next_value(&mut self) -> io::Result<Option<Line>> {
        let first = loop {
            match self.peek()? {
                Some(b'[') if self.array_line.is_none() => self.array_line = Some(self.first_line),
                Some(b']') => self.array_line = None,
                Some(b',' | b' ' | b'\t' | b'\n') => {}
                Some(first) => break first,
                None => {
                    let unclosed = |number| Line::unreadable(number, UNCLOSED_ARRAY.to_owned());
                    return Ok(self.array_line.take().map(unclosed));
                }
            }
            self.position += 1;
            self.take_text();
        };
        let number = self.first_line;
        // A scalar has no closing bracket, so it may be only the start of something broken.
        let is_valid = matches!(first, b'{' | b'[') && self.skip_valid_value()?;
        let is_kept = is_valid || self.skip_broken_value()?;
        let text = self.take_text().trim_start().to_owned();
        if !is_kept {
            let cause = format!("the record is longer than {MAX_RECORD_BYTES} bytes");
            return Ok(Some(Line::unreadable(number, cause)));
        }
        let is_affected = |line: &&Line| line.number >= number && text.contains('\u{fffd}');
        let error = self.bad_line.as_ref().filter(is_affected).and_then(|line| line.error.clone());
        Ok(Some(Line { number, text, error }))
    }

    /// Reads to the end of the current value, and returns whether it is valid and short enough.
    fn skip_valid_value(&mut self) -> io::Result<bool> {
        let mut parser = Deserializer::from_reader(self.take(MAX_RECORD_BYTES as u64));
        match IgnoredAny::deserialize(&mut parser) {
            Err(error) if error.is_io() => Err(error.into()),
            parsed => Ok(parsed.is_ok()),
        }
    }

    /// Finds the end of the current value by its brackets, since serde_json cannot go on after an
    /// error. Returns whether the value was short enough to keep.
    fn skip_broken_value(&mut self) -> io::Result<bool> {
        let mut open = Vec::new();
        let mut previous = b' ';
        let mut in_string = false;
        let mut is_escaped = false;
        let mut is_kept = true;
        self.position = 0;
        while let Some(byte) = self.peek()? {
            let in_object = open.last() == Some(&b'{');
            match byte {
                b'\n' if open.is_empty() => return Ok(is_kept),
                // No JSON string spans lines, so one that seems to has lost its closing quote.
                _ if in_string => in_string = byte != b'\n' && (is_escaped || byte != b'"'),
                b',' | b']' if open.is_empty() => return Ok(is_kept),
                // Neither can be there in valid JSON, so the value has lost its closing brace.
                b']' if in_object => return Ok(is_kept),
                b'{' if in_object && previous != b':' => return Ok(is_kept),
                b'"' => in_string = true,
                b'{' | b'[' => open.push(byte),
                b'}' | b']' if open.pop().is_some() && open.is_empty() => {
                    self.position += 1;
                    return Ok(is_kept);
                }
                _ => {}
            }
            is_escaped = in_string && !is_escaped && byte == b'\\';
            previous = if byte.is_ascii_whitespace() { previous } else { byte };
            self.position += 1;
            if self.position > MAX_RECORD_BYTES {
                self.take_text();
                is_kept = false;
            }
        }
        // The file ends inside this value, whose own error says so.
        self.array_line = None;
        Ok(is_kept)
    }

    fn peek(&mut self) -> io::Result<Option<u8>> {
        if self.position == self.buffer.len()
            && let Some(line) = self.lines.next_non_blank()?
        {
            self.buffer.extend((self.last_line..line.number).map(|_| b'\n'));
            self.buffer.extend(line.text.as_bytes());
            self.last_line = line.number;
            if line.error.is_some() {
                self.bad_line = Some(line);
            }
        }
        Ok(self.buffer.get(self.position).copied())
    }

    /// Removes what has been read from the buffer.
    fn take_text(&mut self) -> String {
        let bytes: Vec<_> = self.buffer.drain(..std::mem::take(&mut self.position)).collect();
        self.first_line += bytes.iter().filter(|byte| **byte == b'\n').count() as u64;
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

impl Read for ValueStream {
    fn read(&mut self, to: &mut [u8]) -> io::Result<usize> {
        let count = self.peek()?.as_slice().read(to)?;
        self.position += count;
        Ok(count)
    }
}
