//! Masks a text that arrives in pieces, so that a secret is found across their edges.

use belay_protocol::text::MASK;

use super::Secrets;

/// Holds back the end of a text for as long as it may be part of a secret.
#[derive(Default)]
pub struct StreamMasker {
    /// The last character that was released, which tells where a word begins, and all after it.
    text: String,
    /// How many bytes of `text` have been released.
    released: usize,
}

impl StreamMasker {
    /// Adds a piece, and returns the masked text that is now safe to show.
    pub fn push(&mut self, secrets: &Secrets, piece: &str) -> String {
        self.text.push_str(piece);
        let unsure = secrets.finder().map(|finder| finder.unsure_from(&self.text));
        self.release(secrets, unsure.unwrap_or(self.text.len()), false)
    }

    /// Returns the rest of a text that is complete.
    pub fn finish(&mut self, secrets: &Secrets) -> String {
        self.release(secrets, self.text.len(), true)
    }

    /// How much of the text is held back.
    pub fn held_bytes(&self) -> usize {
        self.text.len() - self.released
    }

    fn release(&mut self, secrets: &Secrets, mut end: usize, is_complete: bool) -> String {
        let spans = secrets.finder().map(|finder| finder.spans(&self.text)).unwrap_or_default();
        let mut masked = String::new();
        let mut done = self.released;
        for span in spans.into_iter().filter(|span| span.end > self.released) {
            if span.end >= end && !is_complete {
                // The secret may go on in the next piece.
                end = end.min(span.start);
                break;
            }
            masked.extend([&self.text[done..span.start.max(done)], MASK]);
            done = span.end;
        }
        let end = end.max(done);
        masked.push_str(&self.text[done..end]);
        let context = self.text[..end].chars().next_back().map_or(0, char::len_utf8);
        self.text.drain(..end - context);
        self.released = context;
        masked
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LONG: &str = "sk-live-0123456789abcdefghijklmnopqrstuvwxyzABCDEFGH";

    fn secrets() -> Secrets {
        let mut secrets = Secrets::default();
        secrets.add(&["s3cr3t-pw", "42", "密码 口令", LONG].map(str::to_owned));
        secrets
    }

    #[test]
    fn however_a_text_is_cut_it_is_masked_as_the_whole_would_be() {
        let secrets = secrets();
        for text in [
            "s3cr3t-pw, s3cr3t-pws3cr3t-pw and s3cr3t-p".to_owned(),
            "42 a42 421 (42) 42".to_owned(),
            "是密码 口令吗 %E5%AF%86%E7%A0%81%20%E5%8F%A3%E4%BB%A4".to_owned(),
            format!("key {LONG}. Part: {} and s3cr… {LONG}", &LONG[3..40]),
        ] {
            let characters: Vec<_> = text.chars().collect();
            for size in 1..=characters.len() {
                let mut masker = StreamMasker::default();
                let pieces = characters.chunks(size).map(String::from_iter);
                let shown: String = pieces.map(|piece| masker.push(&secrets, &piece)).collect();
                assert_eq!(shown + &masker.finish(&secrets), secrets.mask_text(&text), "{size}");
            }
        }
    }

    #[test]
    fn only_what_may_begin_a_secret_is_held_back() {
        let mut masker = StreamMasker::default();
        assert_eq!(masker.push(&secrets(), "It is:"), "It is:");
        assert_eq!(masker.push(&secrets(), "(s3cr"), "(");
        assert_eq!(masker.push(&secrets(), "!"), "s3cr!");
    }
}
