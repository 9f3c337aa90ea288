//! Cuts a manual into passages, each with the line or the page at which it can be opened.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use belay_records::Options;

use super::Passage;

const MAX_BYTES: u64 = 200 << 20;
/// A passage ends at the first blank line past `ENOUGH_BYTES`, and at any line past `MAX_PASSAGE_BYTES`,
/// which is about as much as the embedding model reads.
const ENOUGH_BYTES: usize = 300;
const MAX_PASSAGE_BYTES: usize = 700;
const MAX_HEADING_CHARS: usize = 200;

pub(crate) fn read(file: &Path, project: &Path, options: &Options) -> Result<Vec<Passage>> {
    let size = file.metadata()?.len();
    ensure!(size <= MAX_BYTES, "it has {size} bytes, and the limit is {MAX_BYTES}; split it");
    let manual = name(file, project)?;
    let title = file.file_stem().unwrap_or_default().display().to_string().replace(['_', '-'], " ");
    let mut found = Vec::new();
    if file.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("pdf")) {
        for (page, text) in (1..).zip(pages(file)?) {
            let place = |(_, heading, text)| (format!("{manual}#page={page}"), heading, text);
            found.extend(cut(&text, &title, false).into_iter().map(place));
        }
    } else {
        let text = belay_records::text(&std::fs::read(file)?, options)
            .filter(|text| !text.contains('\0'))
            .context("it is not text; name its encoding with --encoding")?;
        let place = |(line, heading, text)| (format!("{manual}:{line}"), heading, text);
        found.extend(cut(&text, &title, true).into_iter().map(place));
    }
    ensure!(!found.is_empty(), "it has no text; if it is a scan, put it through OCR first");
    let of = found.len();
    let passages = found.into_iter().enumerate().map(|(number, (id, heading, text))| Passage {
        manual: manual.clone(),
        number,
        of,
        id,
        heading,
        text,
    });
    Ok(passages.collect())
}

/// Many makers call theirs `manual.pdf`, so a manual is known by its path, from the project if it is
/// in there. A link keeps its own name, since the file behind it changes with each edition.
fn name(file: &Path, project: &Path) -> Result<String> {
    // An empty path is the working folder.
    let real = |folder: &Path| Path::new(".").join(folder).canonicalize();
    let path = real(file.parent().unwrap_or(file))?.join(file.file_name().unwrap_or_default());
    Ok(path.strip_prefix(real(project)?).unwrap_or(&path).display().to_string())
}

/// The reader panics on some files, and its own page-by-page call drops all pages after a bad one.
fn pages(file: &Path) -> Result<Vec<String>> {
    let mut document = pdf_extract::Document::load(file).context("it is not a whole PDF")?;
    if document.is_encrypted() {
        document.decrypt("").context("it needs a password; save a copy without one")?;
    }
    let page = |number: u32| {
        let mut text = String::new();
        let read = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            let output = &mut pdf_extract::PlainTextOutput::new(&mut text);
            pdf_extract::output_doc_page(&document, output, number)
        }));
        match read {
            Ok(Ok(())) => Ok(text),
            _ => Err(anyhow!(
                "page {number} cannot be read; save the manual as text, and import that"
            )),
        }
    };
    document.get_pages().into_keys().map(page).collect()
}

/// Returns each passage's first line number, the headings above it, and its text.
fn cut(text: &str, title: &str, has_headings: bool) -> Vec<(usize, String, String)> {
    let mut passages = Vec::<(usize, String, String)>::new();
    let mut headings = Vec::new();
    let mut is_open = false;
    let mut is_code = false;
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    for (number, line) in (1..).zip(text.lines().map(str::trim)) {
        is_code ^= line.starts_with("```");
        let depth = line.bytes().take_while(|byte| *byte == b'#').count();
        if has_headings && !is_code && depth > 0 && line[depth..].starts_with(' ') {
            headings.retain(|(above, _)| *above < depth);
            headings.push((depth, line[depth..].trim()));
            is_open = false;
            continue;
        }
        let size = passages.last().map_or(0, |passage| passage.2.len());
        is_open &= !(line.is_empty() && size >= ENOUGH_BYTES);
        for piece in pieces(line).filter(|piece| piece.contains(char::is_alphanumeric)) {
            match passages
                .last_mut()
                .filter(|it| is_open && it.2.len() + piece.len() <= MAX_PASSAGE_BYTES)
            {
                Some(passage) => passage.2.extend(["\n", piece]),
                None => {
                    let names: Vec<_> = headings.iter().map(|(_, name)| *name).collect();
                    let heading =
                        if names.is_empty() { title.to_owned() } else { names.join(" > ") };
                    passages.push((
                        number,
                        heading.chars().take(MAX_HEADING_CHARS).collect(),
                        piece.into(),
                    ));
                    is_open = true;
                }
            }
        }
    }
    passages
}

/// Cuts a long line into parts that fit a passage, after a sentence where there is one.
fn pieces(mut line: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let fits =
            (0..=line.len().min(MAX_PASSAGE_BYTES)).rfind(|at| line.is_char_boundary(*at))?;
        let after = |mark: &str| line[..fits].rfind(mark).map(|at| at + mark.len());
        let natural =
            after(". ").max(after("。")).or_else(|| after(" ")).filter(|_| fits < line.len());
        let piece;
        (piece, line) = line.split_at(natural.unwrap_or(fits));
        Some(piece.trim()).filter(|_| !piece.is_empty())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn passages_keep_their_line_and_headings_and_lose_no_text() {
        let long = "泵体过热。".repeat(100);
        let manual = format!(
            "Intro\r\n# Pump\n## Seal\n\nReplace it.\n```\n# no heading\n```\n## Heat\n{long}"
        );
        let passages = cut(&manual, "p 101", true);
        let places: Vec<_> =
            passages.iter().map(|(line, heading, _)| (*line, &**heading)).collect();
        assert_eq!(places[..3], [(1, "p 101"), (5, "Pump > Seal"), (10, "Pump > Heat")]);
        assert_eq!(passages[1].2, "Replace it.\n# no heading");
        assert_eq!(passages[2..].iter().map(|it| it.2.as_str()).collect::<String>(), long);
        assert!(passages.iter().all(|it| it.2.len() <= MAX_PASSAGE_BYTES + 1));
    }
}
