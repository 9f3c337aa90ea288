//! Bytes in any of the usual encodings, as UTF-8.
//!
//! The encoding is guessed at the first byte that is not ASCII, which may be far into the file.
//! Bytes that do not decode come out as invalid UTF-8, so that they spoil only their own record.

use std::io::{self, BufRead, Read};

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{
    Decoder, DecoderResult, Encoding, GB18030, GBK, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252,
};

const CHUNK_BYTES: usize = 64 << 10;
/// With fewer bytes than this to go on, the detector's rarer guesses are noise.
const ENOUGH_EVIDENCE: usize = 64;
const NOT_UTF_8: u8 = 0xff;

#[derive(Debug, thiserror::Error)]
#[error("{path}:{line}: this is not UTF-8; save the file as UTF-8")]
pub struct NotUnicode {
    path: String,
    line: usize,
}

/// For settings and definitions, where nothing is guessed: UTF-8, or UTF-16 with its byte order mark.
pub fn unicode_text(bytes: &[u8], path: &str) -> Result<String, NotUnicode> {
    let (text, _, is_damaged) = UTF_8.decode(bytes);
    if is_damaged {
        let before = text.lines().position(|line| line.contains(char::REPLACEMENT_CHARACTER));
        return Err(NotUnicode { path: path.to_owned(), line: before.unwrap_or(0) + 1 });
    }
    Ok(text.into_owned())
}

pub(crate) struct Decoded {
    source: Box<dyn Read + Send>,
    /// None while all has been ASCII.
    decoder: Option<Decoder>,
    text: Vec<u8>,
    consumed: usize,
    has_ended: bool,
}

impl Decoded {
    pub fn new(source: Box<dyn Read + Send>, given: Option<&'static Encoding>) -> io::Result<Self> {
        let mut decoded =
            Self { source, decoder: None, text: vec![], consumed: 0, has_ended: false };
        let mut head = Vec::new();
        while head.len() < 4 && !decoded.has_ended {
            decoded.read_more(&mut head)?;
        }
        let marked = Encoding::for_bom(&head).map(|(encoding, _)| encoding);
        let unmarked = match head[..] {
            [1..=255, 0, _, 0, ..] => Some(UTF_16LE),
            [0, 1..=255, 0, _, ..] => Some(UTF_16BE),
            _ => None,
        };
        decoded.decoder = marked.or(given).or(unmarked).map(Encoding::new_decoder_with_bom_removal);
        decoded.decode(head);
        Ok(decoded)
    }

    pub fn stop_guessing(&mut self) {
        self.decoder.get_or_insert_with(|| UTF_8.new_decoder_without_bom_handling());
    }

    fn read_more(&mut self, raw: &mut Vec<u8>) -> io::Result<usize> {
        let count = read_chunk(&mut self.source, raw)?;
        self.has_ended = count == 0;
        Ok(count)
    }

    fn decode(&mut self, raw: Vec<u8>) {
        let Some(decoder) = &mut self.decoder else {
            // The ASCII goes out now. The rest is read again when it is needed, by which time the
            // format is known, and a whole chunk can be looked at.
            let ascii = Encoding::ascii_valid_up_to(&raw);
            self.text.extend_from_slice(&raw[..ascii]);
            if ascii < raw.len() {
                let rest = std::mem::replace(&mut self.source, Box::new(io::empty()));
                self.source = Box::new(io::Cursor::new(raw[ascii..].to_vec()).chain(rest));
                self.has_ended = false;
            }
            return;
        };
        let (mut rest, mut out) = (&raw[..], vec![0; raw.len() * 3 + 16]);
        loop {
            let (result, read, written) =
                decoder.decode_to_utf8_without_replacement(rest, &mut out, self.has_ended);
            self.text.extend_from_slice(&out[..written]);
            rest = &rest[read..];
            match result {
                DecoderResult::InputEmpty => return,
                DecoderResult::Malformed(..) => self.text.push(NOT_UTF_8),
                DecoderResult::OutputFull => {}
            }
        }
    }
}

impl BufRead for Decoded {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.consumed == self.text.len() && !self.has_ended {
            (self.text, self.consumed) = (Vec::new(), 0);
            let mut raw = Vec::new();
            self.read_more(&mut raw)?;
            if self.decoder.is_none() && raw.first().is_some_and(|byte| !byte.is_ascii()) {
                // Only if the chunk stops mid-line, since a pipe may have no more to give yet.
                if !raw.ends_with(b"\n") {
                    self.read_more(&mut raw)?;
                }
                self.decoder = Some(guess(&raw)?.new_decoder_without_bom_handling());
            }
            self.decode(raw);
        }
        Ok(&self.text[self.consumed..])
    }

    fn consume(&mut self, count: usize) {
        self.consumed += count;
    }
}

impl Read for Decoded {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(out)?;
        self.consume(count);
        Ok(count)
    }
}

/// Adds whatever the source has ready.
pub(crate) fn read_chunk(source: &mut impl Read, raw: &mut Vec<u8>) -> io::Result<usize> {
    let mut chunk = vec![0; CHUNK_BYTES];
    let count = source.read(&mut chunk)?;
    raw.extend_from_slice(&chunk[..count]);
    Ok(count)
}

fn guess(sample: &[u8]) -> io::Result<&'static Encoding> {
    // A UTF-8 file with a few damaged bytes is still UTF-8. The sample may end mid-character.
    let (mut sound, mut damaged) = (0, 0);
    for chunk in sample.utf8_chunks() {
        sound += chunk.valid().chars().filter(|c| !c.is_ascii()).count();
        damaged += usize::from(!chunk.invalid().is_empty());
    }
    let is_whole =
        std::str::from_utf8(sample).err().is_none_or(|error| error.error_len().is_none());
    if (is_whole && sound > 0) || sound > 2 * damaged {
        return Ok(UTF_8);
    }

    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(b"  ", false);
    detector.feed(sample, false);
    let runs = || sample.split(u8::is_ascii).filter(|run| !run.is_empty());
    let has_evidence = runs().map(<[u8]>::len).sum::<usize>() >= ENOUGH_EVIDENCE;
    // Chinese comes in pairs of high bytes, and accents mostly come singly.
    let is_paired = runs().all(|run| run.len() % 2 == 0) && runs().any(|run| run.len() >= 4);
    let has_words = runs().any(|run| run.len() >= 4);
    match detector.guess(None, Utf8Detection::Deny) {
        guessed if guessed == GBK && (has_words || runs().all(|run| run.len() == 2)) => Ok(GB18030),
        guessed if guessed != WINDOWS_1252 && has_evidence && has_words => {
            Err(io::Error::other(format!(
                "the encoding is not one that Belay detects; it may be {0}. Name it, as in --encoding {0}",
                guessed.name()
            )))
        }
        _ if is_paired || has_only_lone_hanzi(sample) => Ok(GB18030),
        _ => Ok(WINDOWS_1252),
    }
}

/// One character is too little for the detector, but as Latin text it would be a pair such as `±Ã`.
fn has_only_lone_hanzi(sample: &[u8]) -> bool {
    let words = sample.split(|byte| byte.is_ascii() && !byte.is_ascii_alphabetic());
    words.filter(|word| !word.is_ascii()).all(|word| matches!(word, [0xb0..=0xd7, 0xa1..=0xfe]))
}
