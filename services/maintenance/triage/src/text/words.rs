//! Cuts what fitters write into words, with each Chinese character a word of its own.

use std::collections::HashMap;
use std::sync::LazyLock;

use regex::Regex;

/// This token stands for punctuation that ends a sentence.
pub(crate) const STOP: &str = ".";
/// This token stands for a comma or a dash.
pub(crate) const PAUSE: &str = ",";

static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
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

/// Cuts a text into tokens, in which `u/s` and `1000hr` are still whole.
fn tokens(text: &str) -> Vec<String> {
    let text = text.chars().map(plain).collect::<String>().to_lowercase();
    TOKEN.find_iter(&text).map(|token| token.as_str().to_owned()).collect()
}

fn push_words(token: &str, words: &mut Vec<String>) {
    let unit_at = token.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(0);
    match token {
        "," | " - " => words.push(PAUSE.into()),
        "." | ";" | "!" | "?" | "\n" | "。" => words.push(STOP.into()),
        // What follows a colon is about what came before it, as in `leaks: none`.
        ":" | "&" => {}
        _ if unit_at > 0 && token[unit_at..].chars().all(|c| c.is_ascii_lowercase()) => {
            words.extend([&token[..unit_at], &token[unit_at..]].map(str::to_owned));
        }
        _ => words.extend(token.split(['/', '&']).map(str::to_owned)),
    }
}

/// Returns a text's words, with no abbreviation expanded.
pub(crate) fn words(text: &str) -> Vec<String> {
    // The lexicon is thousands of plain words, and every agent reads it as it starts.
    if !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_lowercase()) {
        return vec![text.to_owned()];
    }
    let mut words = Vec::new();
    tokens(text).iter().for_each(|token| push_words(token, &mut words));
    words
}

/// The built-in abbreviations and the plant's own, with their meanings.
#[derive(Default)]
pub(crate) struct Abbreviations {
    meanings: HashMap<Vec<String>, Vec<String>>,
    /// How many tokens the longest abbreviation has.
    longest: usize,
}

impl Abbreviations {
    /// Adds or replaces an abbreviation. Returns false if there is no word in `short`.
    pub fn add(&mut self, short: &str, meaning: &str) -> bool {
        let mut short = tokens(short);
        short.pop_if(|last| last == STOP);
        self.longest = self.longest.max(short.len());
        !short.is_empty() && {
            self.meanings.insert(short, words(meaning));
            true
        }
    }

    /// Returns each word or abbreviation as it was typed, with its meaning if it is an
    /// abbreviation.
    pub fn expand(&self, text: &str) -> Vec<(String, Option<&Vec<String>>)> {
        let tokens = tokens(text);
        let mut expanded = Vec::new();
        let mut at = 0;
        while at < tokens.len() {
            let ends = (at + 1..=tokens.len().min(at + self.longest)).rev();
            let mut known =
                ends.filter_map(|end| Some((end, self.meanings.get(&tokens[at..end])?)));
            if let Some((end, meaning)) = known.next() {
                expanded.push((tokens[at..end].concat().replace('\'', ""), Some(meaning)));
                at = end;
                continue;
            }
            let mut parts = Vec::new();
            push_words(&tokens[at], &mut parts);
            for part in parts {
                let meaning = self.meanings.get(std::slice::from_ref(&part));
                expanded.push((part, meaning));
            }
            at += 1;
        }
        expanded
    }
}
