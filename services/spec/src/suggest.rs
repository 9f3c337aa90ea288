//! Suggests what a user meant by a name or a value that is not known.

use std::collections::BTreeSet;

use belay_protocol::text::shorten;

const MAX_NAME_BYTES: usize = 160;
const MAX_CHOICES: usize = 24;
/// The shortest name that can count as a typo, since shorter names are all close to each other.
const MIN_TYPO_CHARS: usize = 3;

/// What is wrong with something that a user wrote, and how to correct it.
#[derive(Debug, PartialEq)]
pub struct Advice {
    pub cause: String,
    pub fix: String,
}

impl Advice {
    /// Pairs a cause with its fix.
    pub fn new(cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { cause: cause.into(), fix: fix.into() }
    }
}

/// A setting in `belay.toml` that cannot be used.
#[derive(Debug, PartialEq)]
pub struct InvalidSetting {
    /// The key that the diagnostic points at.
    pub key: String,
    pub cause: String,
    pub fix: &'static str,
}

/// Returns the known name that `written` is a typo of. Names that differ only in digits are a
/// series, not typos.
pub fn typo_of<'a>(written: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let known: Vec<_> = known.into_iter().collect();
    let letters = |name: &str| name.replace(|c: char| c.is_ascii_digit(), "");
    let is_close = |name: &&str| {
        written.chars().count().min(name.chars().count()) >= MIN_TYPO_CHARS
            && letters(written) != letters(name)
            && strsim::osa_distance(&written.to_lowercase(), &name.to_lowercase()) <= 1
    };
    known.iter().copied().find(is_close).filter(|_| !known.contains(&written))
}

/// Suggests the known name that is closest to a wrong one, or else lists the known names.
pub fn choose_among<'a>(wrong: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: BTreeSet<_> = known.into_iter().collect();
    let wrong = shorten(wrong.to_lowercase(), MAX_NAME_BYTES);
    let distances =
        known.iter().map(|name| (strsim::osa_distance(&wrong, &name.to_lowercase()), name));
    match distances.min() {
        None => "there are none".to_owned(),
        Some((edits, name)) if edits <= wrong.chars().count().div_ceil(3) => {
            format!("did you mean `{name}`?")
        }
        Some(_) => {
            let more = if known.len() > MAX_CHOICES { ", …" } else { "" };
            let listed: Vec<_> = known.into_iter().take(MAX_CHOICES).collect();
            format!("choose one of {}{more}", listed.join(", "))
        }
    }
}

/// Returns the choice that was most likely meant, if serde's message is about an unknown variant.
pub fn closest_variant(message: &str) -> Option<&str> {
    let mut quoted = message.strip_prefix("unknown variant ")?.split('`').skip(1).step_by(2);
    let wrong = shorten(quoted.next()?.to_lowercase(), MAX_NAME_BYTES);
    quoted.min_by_key(|choice| strsim::osa_distance(&wrong, choice))
}

/// Rewrites serde's message about a value as a cause and a fix.
pub fn explain(message: &str) -> Advice {
    let quoted: Vec<_> = message.split('`').skip(1).step_by(2).collect();
    let choices = |wrong| choose_among(wrong, quoted[1..].iter().copied());
    match quoted.first() {
        Some(key) if message.starts_with("unknown field") => Advice::new(
            format!("unknown key `{key}`"),
            format!("check its indentation and spelling: {}", choices(key)),
        ),
        Some(word) if message.starts_with("unknown variant") => {
            Advice::new(format!("`{word}` is not a choice here"), choices(word))
        }
        Some(key) if message.starts_with("missing field") => {
            Advice::new(format!("`{key}` is missing"), format!("add `{key}`"))
        }
        _ => match message.split_once(", expected ") {
            Some((found, wanted)) => {
                let found = found.split_once(": ").map_or(found, |(_, found)| found);
                let found = found.replace("unit value", "nothing").replace("sequence", "a list");
                Advice::new(format!("found {found}"), format!("write {} here", plain_words(wanted)))
            }
            None => {
                let (cause, fix) =
                    message.split_once("; ").unwrap_or((message, "correct the value"));
                Advice::new(cause, fix)
            }
        },
    }
}

fn plain_words(expected: &str) -> &str {
    match expected {
        "a sequence" => "a list",
        "a nonzero u16" => "a whole number from 1 to 65535",
        "a nonzero u32" => "a whole number above 0",
        "u32" | "i64" => "a whole number",
        "f64" => "a number",
        "a string" => "text, in quotes if need be,",
        other if other.starts_with("struct ") => "keys and values",
        other => other,
    }
}
