//! Strips markup from rich text: Maximo's HTML, the tags of SAP's long texts, RTF, and colour
//! codes.

use std::borrow::Cow;
use std::sync::LazyLock;

use belay_records::Encoding;
use regex::{Captures, Regex};
use serde::{Deserialize, Deserializer};

/// Only known tags count, since `<low, fire at the motor>` is text.
static HTML: LazyLock<Regex> = LazyLock::new(|| {
    let block = "blockquote|body|br|div|h[1-6]|head|hr|html|li|ol|p|pre|table|tbody|thead|tr|ul";
    let inline = "a|b|em|font|h|i|img|meta|o:p|s|span|strike|strong|sub|sup|u";
    let attributes = r#"(?:\s+[\w:-]+\s*=\s*(?:"[^"]*"|'[^']*'|[^\s<>]+))*\s*/?>"#;
    let hidden = r"<!--.*?-->|<!doctype[^<>]*>|<style\b.*?</style>|</>|<\(>|<\)>|\x1b\[[0-9;]*m";
    let pattern = format!(
        r"(?is-u:</?(?:(?<block>{block})|(?<cell>td|th)|{inline}))(?i:{attributes})|(?is:{hidden})|(?<entity>&#?[0-9a-zA-Z]{{2,8}};)"
    );
    Regex::new(&pattern).expect("the pattern is valid")
});

static RTF: LazyLock<Regex> = LazyLock::new(|| {
    let tables =
        r"\{\\(?:\*|fonttbl|colortbl|stylesheet|info)(?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*\}";
    let unicode = r"\\u(?<unicode>-?[0-9]+) ?(?:\?|(?:\\'[0-9a-f]{2})*)";
    let bytes = r"(?<bytes>(?:\\'[0-9a-fA-F]{2})+)";
    let control = r"\\(?<word>[a-z]+)(?<number>-?[0-9]*) ?|\\(?<escaped>[\\{}])|[{}\r\n]";
    Regex::new(&[tables, unicode, bytes, control].join("|")).expect("the pattern is valid")
});

pub(crate) fn without_markup(text: &str) -> String {
    let words = match text {
        _ if text.trim_start().starts_with(r"{\rtf") => from_rtf(text),
        _ if text.contains(['<', '&', '\x1b']) => HTML.replace_all(text, from_html),
        _ => text.into(),
    };
    words.trim().to_owned()
}

/// Deserialises a field that may hold rich text, or null, as plain text.
pub(crate) fn rich_text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    Ok(without_markup(&Option::<String>::deserialize(deserializer)?.unwrap_or_default()))
}

fn from_html(found: &Captures) -> String {
    match found.name("entity").map(|entity| entity.as_str()) {
        Some(entity) => htmlescape::decode_html(entity).unwrap_or_else(|_| entity.to_owned()),
        None if found.name("block").is_some() => "\n".into(),
        None if found.name("cell").is_some() => " ".into(),
        None => String::new(),
    }
}

fn from_rtf(text: &str) -> Cow<'_, str> {
    let mut encoding = Encoding::for_label(b"cp1252");
    RTF.replace_all(text, |found: &Captures| {
        let part = |name| found.name(name).map_or("", |part| part.as_str());
        if let Ok(unit) = part("unicode").parse::<i32>() {
            return String::from_utf16_lossy(&[unit as u16]);
        }
        match (part("word"), part("number")) {
            ("par" | "line" | "row", _) => return "\n".to_owned(),
            ("tab" | "cell", _) => return " ".to_owned(),
            ("ansicpg", "936") => encoding = Encoding::for_label(b"gbk"),
            _ => {}
        }
        let bytes = part("bytes").split(r"\'").filter_map(|hex| u8::from_str_radix(hex, 16).ok());
        let bytes = Vec::from_iter(bytes);
        let decoded = encoding.map(|encoding| encoding.decode(&bytes).0).unwrap_or_default();
        format!("{decoded}{}", part("escaped"))
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn markup_goes_and_words_stay() {
        for (rich, words) in [
            (
                "<div>gas&nbsp;<b>le</b>ak<br/>at P&amp;ID 4</div><!-- RICH TEXT -->",
                "gas\u{a0}leak\nat P&ID 4",
            ),
            (r#"<FONT color="red" size=2>&#30528;&#x706b;</FONT>"#, "着火"),
            ("\x1b[31mfire\x1b[0m", "fire"),
            ("<H>R<(>&<)>R</> pump", "R&R pump"),
            ("flow <5, <a fire at the motor> R&R;", "flow <5, <a fire at the motor> R&R;"),
            (r"{\rtf1\ansi{\fonttbl{\f0 Arial;}}\f0 gas \b leak\b0\par 85\'b0C}", "gas leak\n85°C"),
            (r"{\rtf1\ansicpg936 \'b5\'e7\'bb\'fa\u30528?\u28779?}", "电机着火"),
        ] {
            assert_eq!(super::without_markup(rich), words);
        }
    }
}
