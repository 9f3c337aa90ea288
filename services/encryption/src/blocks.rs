//! A large file is sealed in blocks of one size, so that any part of it can be read alone.
//!
//! Such a file has no header that marks it, so it must be named differently from a plaintext one.

use std::io::{self, BufRead, Cursor, Read, Write};
use std::ops::Range;

use crate::{Keys, OVERHEAD_BYTES, OpenError};

const PLAIN_BYTES: usize = 8 << 10;
const SEALED_BYTES: usize = PLAIN_BYTES + OVERHEAD_BYTES;

/// Returns the length of the plaintext in a sealed file of this length.
pub fn plain_length(sealed_length: usize) -> usize {
    sealed_length.saturating_sub(sealed_length.div_ceil(SEALED_BYTES) * OVERHEAD_BYTES)
}

impl Keys {
    /// Opens part of a sealed file's content. `read` gives the file's bytes in a range.
    pub fn open_range<B: AsRef<[u8]>>(
        &self,
        range: Range<usize>,
        sealed_length: usize,
        read: impl FnOnce(Range<usize>) -> io::Result<B>,
    ) -> io::Result<Vec<u8>> {
        if range.end > plain_length(sealed_length) {
            return Err(OpenError::Damaged.into());
        }
        if range.is_empty() {
            return Ok(Vec::new());
        }
        let start = range.start / PLAIN_BYTES * SEALED_BYTES;
        let end = sealed_length.min(range.end.div_ceil(PLAIN_BYTES) * SEALED_BYTES);
        let mut skipped = range.start % PLAIN_BYTES;
        let mut content = Vec::with_capacity(range.len());
        for block in read(start..end)?.as_ref().chunks(SEALED_BYTES) {
            let block = self.open_sealed(block)?;
            let end = block.len().min(skipped + range.len() - content.len());
            content.extend_from_slice(&block[skipped..end]);
            skipped = 0;
        }
        Ok(content)
    }
}

/// Writes a file in sealed blocks. The last block is written only by [`Self::finish`].
pub struct BlockWriter<W> {
    keys: Keys,
    file: W,
    block: Vec<u8>,
}

impl<W: Write> BlockWriter<W> {
    /// Wraps an empty file. Without a key, the content is written as it is.
    pub fn new(keys: Keys, file: W) -> Self {
        Self { keys, file, block: Vec::with_capacity(PLAIN_BYTES) }
    }

    /// Writes the last block, and returns the file so that the caller can sync it.
    pub fn finish(&mut self) -> io::Result<&mut W> {
        self.write_block()?;
        Ok(&mut self.file)
    }

    fn write_block(&mut self) -> io::Result<()> {
        if !self.block.is_empty() {
            self.file.write_all(&self.keys.seal(&self.block))?;
            self.block.clear();
        }
        Ok(())
    }
}

impl<W: Write> Write for BlockWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.block.len() == PLAIN_BYTES {
            self.write_block()?;
        }
        let taken = bytes.len().min(PLAIN_BYTES - self.block.len());
        self.block.extend_from_slice(&bytes[..taken]);
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

/// Reads what a [`BlockWriter`] wrote, from its start.
pub struct BlockReader<R> {
    keys: Keys,
    file: R,
    block: Cursor<Vec<u8>>,
}

impl<R: Read> BlockReader<R> {
    /// Wraps a file. Without a key, the content is read as it is.
    pub fn new(keys: Keys, file: R) -> Self {
        Self { keys, file, block: Cursor::default() }
    }
}

impl<R: Read> BufRead for BlockReader<R> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.block.fill_buf()?.is_empty() {
            let mut block = Vec::with_capacity(SEALED_BYTES);
            self.file.by_ref().take(SEALED_BYTES as u64).read_to_end(&mut block)?;
            if !self.keys.is_empty() && !block.is_empty() {
                block = self.keys.open_sealed(&block)?;
            }
            self.block = Cursor::new(block);
        }
        self.block.fill_buf()
    }

    fn consume(&mut self, bytes: usize) {
        self.block.consume(bytes);
    }
}

impl<R: Read> Read for BlockReader<R> {
    fn read(&mut self, to: &mut [u8]) -> io::Result<usize> {
        self.fill_buf()?;
        self.block.read(to)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written(keys: &Keys, content: &[u8]) -> Vec<u8> {
        let mut writer = BlockWriter::new(keys.clone(), Vec::new());
        for part in content.chunks(1000) {
            writer.write_all(part).unwrap();
            writer.flush().unwrap();
        }
        writer.finish().unwrap().clone()
    }

    #[test]
    fn a_file_of_any_length_reads_back_whole_and_in_parts() {
        let keys = Keys::parse(&"0a".repeat(32)).unwrap();
        for length in [0, 1, PLAIN_BYTES - 1, PLAIN_BYTES, PLAIN_BYTES + 1, 3 * PLAIN_BYTES] {
            let content: Vec<u8> = (0..length).map(|n| (n % 251) as u8).collect();
            assert_eq!(written(&Keys::default(), &content), content);
            for keys in [&keys, &Keys::default()] {
                let mut whole = Vec::new();
                let file = written(keys, &content);
                BlockReader::new(keys.clone(), &file[..]).read_to_end(&mut whole).unwrap();
                assert_eq!(whole, content);
            }

            let file = written(&keys, &content);
            assert_eq!(plain_length(file.len()), length);
            let part = |range| keys.open_range(range, file.len(), |at| Ok(&file[at]));
            for range in [0..length, length / 3..length / 2, length / 3..length, length..length] {
                assert_eq!(part(range.clone()).unwrap(), content[range]);
            }
            assert!(part(0..length + 1).is_err());
        }
    }

    #[test]
    fn a_change_to_any_part_of_a_block_is_noticed() {
        let keys = Keys::parse(&"0a".repeat(32)).unwrap();
        for at in [0, 5, 20, 100] {
            let mut file = written(&keys, &[7; 200]);
            file[at] ^= 1;
            assert!(keys.open_range(0..1, file.len(), |at| Ok(&file[at])).is_err());
        }
    }
}
