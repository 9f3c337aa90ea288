//! Decodes bytes as text. A byte order mark decides the encoding, then the user, then chardetng.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::{Notes, Options};

/// The detector gets a fixed amount, so that a pipe and a file give the same result.
const SAMPLE_BYTES: u64 = 256 << 10;
const BUFFER_BYTES: usize = 64 << 10;

pub(crate) type Source = Box<dyn BufRead + Send>;

/// The error for a file that must be Unicode and is not.
#[derive(Debug, thiserror::Error)]
#[error("{path}:{line}: this is not UTF-8; save the file as UTF-8")]
pub struct NotUnicode {
    path: String,
    line: usize,
}

/// Decodes a settings or definition file, which must be UTF-8, or UTF-16 with a byte order mark.
pub fn unicode_text(bytes: &[u8], path: &str) -> Result<String, NotUnicode> {
    let (text, _, is_damaged) = UTF_8.decode(bytes);
    if is_damaged {
        let before = text.lines().position(|line| line.contains(char::REPLACEMENT_CHARACTER));
        return Err(NotUnicode { path: path.to_owned(), line: before.unwrap_or(0) + 1 });
    }
    Ok(text.into_owned())
}

/// Decodes a whole text file. Returns `None` if it has bytes that are invalid in its encoding.
pub fn text(bytes: &[u8], options: &Options) -> Option<String> {
    let encoding = declared_encoding(bytes, options).unwrap_or_else(|| {
        let end = Encoding::ascii_valid_up_to(bytes) + SAMPLE_BYTES as usize;
        guess(&bytes[..end.min(bytes.len())], end >= bytes.len(), &options.notes)
    });
    let (text, _, is_damaged) = encoding.decode(bytes);
    (!is_damaged).then(|| text.into_owned())
}

/// Returns the encoding that a byte order mark or the user names.
pub(crate) fn declared_encoding(head: &[u8], options: &Options) -> Option<&'static Encoding> {
    let encoding = Encoding::for_bom(head).map(|(marked, _)| marked).or(options.encoding)?;
    if encoding != UTF_8 {
        options.notes.emit(format!("read as {}", encoding.name()));
    }
    Some(encoding)
}

/// Detects the encoding of `start` and what follows it, and decodes both.
pub(crate) fn detect(
    mut start: Vec<u8>,
    mut rest: Source,
    notes: &Notes,
) -> io::Result<(Source, &'static Encoding)> {
    let count = rest.by_ref().take(SAMPLE_BYTES).read_to_end(&mut start)?;
    let is_whole = (count as u64) < SAMPLE_BYTES;
    let encoding = guess(&start, is_whole, notes);
    Ok((decode(Cursor::new(start).chain(rest), Some(encoding)), encoding))
}

/// UTF-8 is passed through unchecked, and so is text whose encoding is not known yet. In any other
/// encoding, bytes that are not text become replacement characters.
pub(crate) fn decode(
    source: impl Read + Send + 'static,
    encoding: Option<&'static Encoding>,
) -> Source {
    let decoder = DecodeReaderBytesBuilder::new()
        .encoding(encoding.filter(|encoding| *encoding != UTF_8))
        .utf8_passthru(true)
        .strip_bom(true)
        .build(source);
    Box::new(BufReader::with_capacity(BUFFER_BYTES, decoder))
}

fn guess(sample: &[u8], is_whole: bool, notes: &Notes) -> &'static Encoding {
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(sample, is_whole);
    let encoding = detector.guess(None, Utf8Detection::Allow);
    if encoding != UTF_8 {
        notes.emit(format!("read as {}; if that is wrong, give --encoding", encoding.name()));
    }
    encoding
}
