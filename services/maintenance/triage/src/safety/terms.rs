//! What the safety model sees of a text. It must match `terms` in `infra/safety/train.py`.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;
use unicode_normalization::UnicodeNormalization;

static WORD: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"[a-z]+|[\u3400-\u9fff]").expect("the pattern is valid"));

/// Each Chinese character is a word of its own.
pub(super) fn words(text: &str) -> Vec<String> {
    let text = text.nfkc().collect::<String>().to_lowercase().replace(['\'', '’'], "");
    WORD.find_iter(&text).map(|word| word.as_str().to_owned()).collect()
}

pub(super) fn join(words: &[String]) -> String {
    words.join(if words.iter().any(|word| word.is_ascii()) { " " } else { "" })
}

/// Returns the words, their pairs, and their character 4-grams.
pub(super) fn terms(words: &[String]) -> BTreeSet<String> {
    let mut terms = BTreeSet::new();
    for (at, word) in words.iter().enumerate() {
        terms.insert(format!("w{word}"));
        terms.extend(words.get(at + 1).map(|next| match word.is_ascii() || next.is_ascii() {
            true => format!("b{word:.5} {next:.5}"),
            false => format!("w{word}{next}"),
        }));
        if word.is_ascii() {
            let padded = format!(" {word} ");
            terms.extend((4..=padded.len()).map(|end| format!("p{}", &padded[end - 4..end])));
        }
    }
    terms
}
