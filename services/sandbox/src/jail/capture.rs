//! The head and the tail of a stream, in bounded memory.

use std::collections::VecDeque;

pub struct Capture {
    half: usize,
    head: Vec<u8>,
    tail: VecDeque<u8>,
    left_out: u64,
}

impl Capture {
    pub fn new(max_bytes: usize) -> Self {
        Self { half: max_bytes / 2, head: Vec::new(), tail: VecDeque::new(), left_out: 0 }
    }

    pub fn add(&mut self, bytes: &[u8]) {
        let (head, tail) = bytes.split_at(bytes.len().min(self.half - self.head.len()));
        self.head.extend_from_slice(head);
        self.tail.extend(tail);
        let excess = self.tail.len().saturating_sub(self.half);
        self.tail.drain(..excess);
        self.left_out += excess as u64;
    }

    pub fn is_cut(&self) -> bool {
        self.left_out > 0
    }

    pub fn into_text(mut self) -> String {
        if self.is_cut() {
            self.head.extend(format!("\n[… {} bytes left out …]\n", self.left_out).bytes());
        }
        self.head.extend(self.tail);
        // A control character takes six bytes in JSON, and tells the reader nothing.
        let is_noise = |c: char| c < ' ' && !matches!(c, '\n' | '\r' | '\t' | '\x1b');
        String::from_utf8_lossy(&self.head).replace(is_noise, "\u{fffd}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_middle_is_lost_however_the_bytes_arrive() {
        for (text, kept) in [("ab泵c", "ab泵c"), ("abcdefghij", "abc\n[… 4 bytes left out …]\nhij")]
        {
            for chunk in 1..=text.len() {
                let mut capture = Capture::new(6);
                text.as_bytes().chunks(chunk).for_each(|bytes| capture.add(bytes));
                assert_eq!(capture.into_text(), kept);
            }
        }
    }
}
