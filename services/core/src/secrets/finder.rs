//! Finds secrets in a text: whole, escaped, line by line, or cut short.

use std::collections::{BTreeSet, HashSet};
use std::fmt::Write;
use std::ops::Range;

use aho_corasick::{AhoCorasick, AhoCorasickKind};

/// A shorter secret counts only as a word of its own.
pub(super) const LEAST_BYTES_INSIDE_A_WORD: usize = 4;
/// A long secret is looked for in pieces, so that an excerpt of it is found too.
const PIECE_BYTES: usize = 16;
const LEAST_LINE_BYTES: usize = 8;
/// With more, holding back a few more bytes of a stream costs less than searching every secret.
const MAX_PIECES_TO_SEARCH: usize = 4096;
/// This character ends a text that Belay has shortened.
const CUT: char = '…';

/// A matcher for all the spellings of a set of secrets.
#[derive(Clone)]
pub(super) struct Finder {
    /// Each spelling, with the index of its secret.
    spellings: Vec<(usize, String)>,
    /// For each pattern, the index of its spelling and its offset in that spelling.
    pieces: Vec<(usize, usize)>,
    automaton: AhoCorasick,
}

impl Finder {
    /// Builds the matcher for these secrets.
    pub fn new(secrets: &BTreeSet<String>) -> Self {
        let numbered = secrets.iter().enumerate();
        let spellings: Vec<_> = numbered
            .flat_map(|(number, secret)| spellings(secret).into_iter().map(move |it| (number, it)))
            .collect();
        let mut pieces = Vec::new();
        let mut patterns = Vec::new();
        let mut seen = HashSet::new();
        for (index, (_, spelling)) in spellings.iter().enumerate() {
            let last = spelling.len().saturating_sub(PIECE_BYTES);
            for start in (0..last).step_by(PIECE_BYTES).chain([last]) {
                let piece = &spelling.as_bytes()[start..spelling.len().min(start + PIECE_BYTES)];
                if seen.insert(piece) {
                    pieces.push((index, start));
                    patterns.push(piece);
                }
            }
        }
        // This kind is the quickest to build, and most finders search only a few short texts.
        let automaton = AhoCorasick::builder()
            .kind(Some(AhoCorasickKind::NoncontiguousNFA))
            .build(patterns)
            .expect("a run's values are far below the automaton's limits");
        Self { spellings, pieces, automaton }
    }

    /// Returns the index of each secret of which a piece occurs in the text.
    pub fn secrets_in(&self, text: &str) -> impl Iterator<Item = usize> {
        let matches = self.automaton.find_overlapping_iter(text);
        matches.map(|found| self.spellings[self.pieces[found.pattern()].0].0)
    }

    /// Returns the ranges to mask. They are sorted, do not overlap, and split no character.
    pub fn spans(&self, text: &str) -> Vec<Range<usize>> {
        let bytes = text.as_bytes();
        let mut spans = Vec::<Range<usize>>::new();
        for found in self.automaton.find_overlapping_iter(text) {
            let is_covered =
                |last: &Range<_>| last.start <= found.start() && found.end() <= last.end;
            if spans.last().is_some_and(is_covered) || is_inside_a_word(bytes, found.range()) {
                continue;
            }
            let (spelling, start) = self.pieces[found.pattern()];
            let (head, tail) = self.spellings[spelling].1.as_bytes().split_at(start);
            let before = common_length(head.iter().rev(), bytes[..found.start()].iter().rev());
            let after = common_length(tail.iter(), bytes[found.start()..].iter());
            spans.push(found.start() - before..found.start() + after);
        }
        spans.extend(
            text.match_indices(CUT).filter_map(|(end, _)| self.truncated_secret(&bytes[..end])),
        );
        spans.sort_by_key(|span| span.start);

        let mut apart: Vec<Range<usize>> = Vec::new();
        for span in spans {
            let start = (0..=span.start).rfind(|at| text.is_char_boundary(*at)).unwrap_or(0);
            let end = (span.end..text.len()).find(|at| text.is_char_boundary(*at));
            match (apart.last_mut(), end.unwrap_or(text.len())) {
                (Some(last), end) if start <= last.end => last.end = last.end.max(end),
                (_, end) => apart.push(start..end),
            }
        }
        apart
    }

    /// Finds where the end of a text begins to look like a secret that more text could complete.
    pub fn unsure_from(&self, text: &str) -> usize {
        // A longer excerpt holds a whole piece, and so is among the spans already.
        let earliest = text.len().saturating_sub(2 * PIECE_BYTES - 1);
        let starts = (earliest..text.len()).rev().filter(|at| text.is_char_boundary(*at));
        if self.pieces.len() > MAX_PIECES_TO_SEARCH {
            return starts.min().unwrap_or(text.len());
        }
        let spellings = || self.spellings.iter().map(|(_, spelling)| spelling);
        let excerpts = starts.take_while(|at| spellings().any(|it| it.contains(&text[*at..])));
        let may_grow = |at: &usize| {
            spellings().any(|it| match it.len() > PIECE_BYTES {
                true => it.contains(&text[*at..]),
                false => it.starts_with(&text[*at..]),
            })
        };
        excerpts.filter(may_grow).last().unwrap_or(text.len())
    }

    /// Finds the start of a secret at the very end of a text, too short to hold a whole piece.
    fn truncated_secret(&self, text: &[u8]) -> Option<Range<usize>> {
        let starts_one = |start: &usize| {
            self.spellings.iter().any(|(_, it)| it.as_bytes().starts_with(&text[*start..]))
        };
        let last = text.len().checked_sub(LEAST_BYTES_INSIDE_A_WORD)?;
        Some((text.len().saturating_sub(PIECE_BYTES)..=last).find(starts_one)?..text.len())
    }
}

fn common_length<'a>(
    one: impl Iterator<Item = &'a u8>,
    other: impl Iterator<Item = &'a u8>,
) -> usize {
    one.zip(other).take_while(|(a, b)| a == b).count()
}

fn is_inside_a_word(text: &[u8], span: Range<usize>) -> bool {
    let neighbours = [text[..span.start].last(), text.get(span.end)];
    span.len() < LEAST_BYTES_INSIDE_A_WORD
        && neighbours.into_iter().flatten().any(u8::is_ascii_alphanumeric)
}

/// Returns a secret as it is, escaped for JSON in both ways, escaped for a URL, and line by line.
fn spellings(secret: &str) -> BTreeSet<String> {
    let quoted = serde_json::Value::from(secret).to_string();
    let in_json = &quoted[1..quoted.len() - 1];
    let mut in_ascii = String::new();
    let mut in_address = String::new();
    for unit in in_json.encode_utf16() {
        let _ = match u8::try_from(unit).ok().filter(u8::is_ascii) {
            Some(byte) => in_ascii.write_char(byte.into()),
            None => write!(in_ascii, "\\u{unit:04x}"),
        };
    }
    for byte in secret.bytes() {
        let _ = match byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) {
            true => in_address.write_char(byte.into()),
            false => write!(in_address, "%{byte:02X}"),
        };
    }
    let lines = secret.lines().map(str::trim).filter(|line| line.len() >= LEAST_LINE_BYTES);
    let whole = [secret, in_json, &in_ascii, &in_address];
    whole.into_iter().chain(lines).map(str::to_owned).collect()
}
