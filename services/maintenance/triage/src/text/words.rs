//! Cuts what fitters write into words, with each Chinese character a word of its own.

use std::collections::HashMap;
use std::sync::LazyLock;

use regex::Regex;

/// Stands for punctuation that ends a sentence.
pub(crate) const STOP: &str = ".";
/// Stands for a comma or a dash.
pub(crate) const PAUSE: &str = ",";

static PIECE: LazyLock<Regex> = LazyLock::new(|| {
    let short = r"[a-z](?:/[a-z])?[/&][a-z]+|u\.s(?-u:\b)";
    let number = r"\d+(?:\.\d+)?(?:[a-z]{1,5}(?-u:\b)|(?-u:\b))";
    let word = r"[\p{Latin}\p{Greek}\p{Cyrillic}0-9]+(?:'t)?";
    let pattern = format!(r"{short}|{number}|{word}|\p{{Letter}}| - |[.,;:!?\n。&]");
    Regex::new(&pattern).expect("the pattern is valid")
});

pub(crate) fn is_chinese(c: char) -> bool {
    matches!(c, '\u{3400}'..='\u{9fff}')
}

pub(crate) fn is_number(word: &str) -> bool {
    word.chars().all(|c| c.is_ascii_digit() || c == '.') && word != STOP
}

pub(crate) fn is_break(word: &str) -> bool {
    word == STOP || word == PAUSE
}

/// Chinese keyboards type Latin letters and punctuation in full-width forms.
fn plain(c: char) -> char {
    let half_width = char::from_u32((c as u32).wrapping_sub(0xfee0));
    match c {
        '’' | '`' => '\'',
        '℃' => 'c',
        '\\' => '/',
        _ => half_width.filter(char::is_ascii_graphic).unwrap_or(c),
    }
}

/// With `u/s` and `1000hr` still in one piece.
fn pieces(text: &str) -> Vec<String> {
    let text = text.chars().map(plain).collect::<String>().to_lowercase();
    PIECE.find_iter(&text).map(|piece| piece.as_str().to_owned()).collect()
}

fn push_words(piece: &str, words: &mut Vec<String>) {
    let unit_at = piece.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(0);
    match piece {
        "," | " - " => words.push(PAUSE.into()),
        "." | ";" | "!" | "?" | "\n" | "。" => words.push(STOP.into()),
        // What follows a colon is about what came before it, as in `leaks: none`.
        ":" | "&" => {}
        _ if unit_at > 0 && piece[unit_at..].chars().all(|c| c.is_ascii_lowercase()) => {
            words.extend([&piece[..unit_at], &piece[unit_at..]].map(str::to_owned));
        }
        _ => words.extend(piece.split(['/', '&']).map(str::to_owned)),
    }
}

/// As written, with nothing spelt out.
pub(crate) fn words(text: &str) -> Vec<String> {
    // The lexicon is thousands of plain words, and every agent reads it as it starts.
    if !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_lowercase()) {
        return vec![text.to_owned()];
    }
    let mut words = Vec::new();
    pieces(text).iter().for_each(|piece| push_words(piece, &mut words));
    words
}

#[derive(Default)]
pub(crate) struct Abbreviations {
    meanings: HashMap<Vec<String>, Vec<String>>,
    /// In pieces.
    longest: usize,
}

impl Abbreviations {
    /// Replaces an earlier meaning. False if there is no word in `short`.
    pub fn add(&mut self, short: &str, meaning: &str) -> bool {
        let mut short = pieces(short);
        short.pop_if(|last| last == STOP);
        self.longest = self.longest.max(short.len());
        !short.is_empty() && {
            self.meanings.insert(short, words(meaning));
            true
        }
    }

    /// Each word or abbreviation as it was typed, with its meaning if it is an abbreviation.
    pub fn spell_out(&self, text: &str) -> Vec<(String, Option<&Vec<String>>)> {
        let pieces = pieces(text);
        let mut spelt = Vec::new();
        let mut at = 0;
        while at < pieces.len() {
            let ends = (at + 1..=pieces.len().min(at + self.longest)).rev();
            let mut known =
                ends.filter_map(|end| Some((end, self.meanings.get(&pieces[at..end])?)));
            if let Some((end, meaning)) = known.next() {
                spelt.push((pieces[at..end].concat().replace('\'', ""), Some(meaning)));
                at = end;
                continue;
            }
            let mut parts = Vec::new();
            push_words(&pieces[at], &mut parts);
            for part in parts {
                let meaning = self.meanings.get(std::slice::from_ref(&part));
                spelt.push((part, meaning));
            }
            at += 1;
        }
        spelt
    }
}
