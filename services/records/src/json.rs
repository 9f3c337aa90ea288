//! JSON Lines, a JSON array, or one object after another.
//!
//! Records are cut apart before they are parsed, so that a broken one costs only itself.

use std::collections::VecDeque;
use std::io;

use belay_numbers::{TOO_LONG, rounded_number};
use serde_json::Value;

use crate::lines::{Line, Lines};
use crate::renamer::Renamer;
use crate::{Error, Format, MAX_RECORD_BYTES, Options, Record, Records};

pub(crate) fn read(mut lines: Lines, format: Format, options: &Options) -> Result<Records, Error> {
    let is_line_by_line = is_line_by_line(&mut lines, format)?;
    let mut cutter = Cutter::default();
    let renamer = Renamer::new(options);
    let records = std::iter::from_fn(move || match is_line_by_line {
        true => lines.next_filled().map(|line| line.map(parse)).transpose(),
        false => cutter.next(&mut lines).transpose(),
    });
    Ok(Box::new(records.map(move |record| {
        let Record { line, value } = record?;
        Ok(Record { line, value: value.map(|value| renamer.rename(value)) })
    })))
}

fn is_line_by_line(lines: &mut Lines, format: Format) -> io::Result<bool> {
    let Some(first) = lines.next_filled()? else { return Ok(true) };
    let start = first.text.trim();
    let verdict = match start {
        "{" | "[" => Some(false),
        _ if format == Format::JsonLines => Some(true),
        _ if start.starts_with('[') => Some(false),
        _ => serde_json::from_str::<Value>(start).ok().map(|_| true),
    };
    // Either a broken first line, or the start of a record that spans several.
    let second = if verdict.is_none() { lines.next_filled()? } else { None };
    let verdict = verdict.unwrap_or(second.as_ref().is_some_and(|line| line.text.starts_with('{')));
    lines.put_back([first].into_iter().chain(second).collect());
    Ok(verdict)
}

fn parse(Line { number, text, flaw }: Line) -> Record {
    let value = flaw.map_or(Ok(()), Err).and_then(|()| {
        serde_json::from_str(&text).map_err(|error| {
            let complaint = error.to_string();
            let cause = complaint.split(" at line ").next().unwrap_or(&complaint);
            let line = number + error.line().saturating_sub(1) as u64;
            let column = error.column();
            format!("this is not valid JSON: {cause} at line {line}, column {column}; correct the record")
        })
    });
    let value = value.and_then(|value| match rounded_number(&text) {
        Some(at) => Err(too_long(number, &text[..at])),
        None => Ok(value),
    });
    Record { line: number, value }
}

/// The number is not quoted, since it may be sensitive.
fn too_long(first_line: u64, before: &str) -> String {
    let line = first_line + before.matches('\n').count() as u64;
    let column = before.rsplit('\n').next().unwrap_or("").chars().count() + 1;
    format!("the number at line {line}, column {column} {TOO_LONG}; put it in quotes, as text")
}

/// Finds where each top-level value, or each item of a top-level array, starts and ends.
#[derive(Default)]
struct Cutter {
    ready: VecDeque<Record>,
    current: Option<Line>,
    /// The brackets that are open in the current record.
    open: Vec<char>,
    last_sign: char,
    in_string: bool,
    is_escaped: bool,
    /// The line of the array's `[`, while it is open.
    array_line: Option<u64>,
}

impl Cutter {
    fn next(&mut self, lines: &mut Lines) -> io::Result<Option<Record>> {
        while self.ready.is_empty() {
            let Some(line) = lines.next_filled()? else {
                self.finish();
                break;
            };
            if line.text.is_empty() {
                self.ready.push_back(parse(line));
                continue;
            }
            line.text.chars().chain(['\n']).for_each(|c| self.feed(c, &line));
        }
        Ok(self.ready.pop_front())
    }

    fn finish(&mut self) {
        if let (None, Some(line)) = (&self.current, self.array_line) {
            let cause = "the array is never closed, so the file may be cut short; check its end";
            self.ready.push_back(Record { line, value: Err(cause.to_owned()) });
        }
        self.array_line = None;
        self.cut();
    }

    fn feed(&mut self, c: char, line: &Line) {
        if self.in_string {
            // No JSON string spans lines, so one that seems to has lost its closing quote.
            self.in_string = c != '\n' && (self.is_escaped || c != '"');
            self.is_escaped = !self.is_escaped && c == '\\';
            return self.keep(c, line);
        }
        // Neither can be there in valid JSON, so the current record has lost its closing brace.
        let in_object = self.open.last() == Some(&'{');
        if in_object && (c == ']' || (c == '{' && self.last_sign != ':')) {
            self.cut();
        }
        match c {
            '[' if self.current.is_none() && self.array_line.is_none() => {
                self.array_line = Some(line.number)
            }
            ',' | ']' | '\n' if self.open.is_empty() => {
                self.cut();
                self.array_line.take_if(|_| c == ']');
            }
            _ if c.is_whitespace() && self.current.is_none() => {}
            _ => self.keep_sign(c, line),
        }
    }

    fn keep_sign(&mut self, c: char, line: &Line) {
        self.keep(c, line);
        match c {
            '"' => (self.in_string, self.is_escaped) = (true, false),
            '{' | '[' => self.open.push(c),
            '}' | ']' if self.open.pop().is_some() && self.open.is_empty() => self.cut(),
            _ => {}
        }
        if !c.is_whitespace() {
            self.last_sign = c;
        }
    }

    fn keep(&mut self, c: char, line: &Line) {
        let record = self.current.get_or_insert(Line {
            number: line.number,
            text: String::new(),
            flaw: None,
        });
        if c == char::REPLACEMENT_CHARACTER && line.flaw.is_some() {
            record.flaw.clone_from(&line.flaw);
        }
        if record.text.len() < MAX_RECORD_BYTES {
            record.text.push(c);
        } else {
            record.flaw.get_or_insert_with(|| {
                format!("the record is longer than {MAX_RECORD_BYTES} bytes")
            });
        }
    }

    fn cut(&mut self) {
        self.open.clear();
        self.ready.extend(self.current.take().map(parse));
    }
}
