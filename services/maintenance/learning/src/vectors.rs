//! Stores embeddings by the fingerprint of their text, in an append-only file.
//!
//! A record is eight bytes of fingerprint and a byte for each dimension. Any process may read while
//! one writes, since an incomplete record is skipped. With a key, each record is encrypted.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufReader, ErrorKind, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use belay_encryption::{Keys, OVERHEAD_BYTES, OpenError};

use crate::simd::{self, Kernel};

const RECORDS_MOVED_AT_ONCE: u64 = 4096;

/// An embedding, quantised to a byte for each dimension. Only its direction has meaning.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Vector(pub(crate) Vec<i8>);

impl Vector {
    pub(crate) fn new(numbers: &[f32]) -> Self {
        let largest = numbers.iter().fold(f32::MIN_POSITIVE, |top, number| top.max(number.abs()));
        Self(numbers.iter().map(|number| (number / largest * 127.0).round() as i8).collect())
    }

    pub(crate) fn scaled_to(&self, wanted: f32) -> impl Iterator<Item = f32> {
        let scale = wanted / length(&self.0);
        self.0.iter().map(move |number| f32::from(*number) * scale)
    }

    /// Returns the cosine similarity of two embeddings.
    pub fn cosine(&self, other: &Self) -> f32 {
        dot(&self.0, &other.0) / (length(&self.0) * length(&other.0))
    }
}

#[inline(always)]
fn dot(a: &[i8], b: &[i8]) -> f32 {
    let mut sum = 0;
    for (a, b) in a.iter().zip(b) {
        sum += i32::from(*a) * i32::from(*b);
    }
    sum as f32
}

fn length(numbers: &[i8]) -> f32 {
    dot(numbers, numbers).sqrt().max(1.0)
}

/// A file of embeddings, with a copy in memory to search.
pub struct VectorStore {
    path: PathBuf,
    width: usize,
    keys: Keys,
    bytes_read: u64,
    rows: HashMap<u64, u32>,
    numbers: Vec<i8>,
    lengths: Vec<f32>,
}

impl VectorStore {
    /// Prepares to read the file at `path`. A file is either encrypted or plain, so use another
    /// path with keys than without.
    pub fn new(path: PathBuf, width: usize, keys: Keys) -> Self {
        Self {
            path,
            width,
            keys,
            bytes_read: 0,
            rows: HashMap::new(),
            numbers: Vec::new(),
            lengths: Vec::new(),
        }
    }

    /// Returns another reader of the same file, which has read nothing yet.
    pub fn reopen(&self) -> Self {
        Self::new(self.path.clone(), self.width, self.keys.clone())
    }

    fn record_bytes(&self) -> usize {
        8 + self.width + if self.keys.is_empty() { 0 } else { OVERHEAD_BYTES }
    }

    /// Reads what was added since the last time, and says whether anything was.
    pub fn refresh(&mut self) -> Result<bool> {
        let mut file = match File::open(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
            file => BufReader::new(file?),
        };
        let before = file.seek(SeekFrom::Start(self.bytes_read))?;
        let mut record = vec![0; self.record_bytes()];
        loop {
            match file.read_exact(&mut record) {
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => break,
                read => read?,
            }
            match (!self.keys.is_empty()).then(|| self.keys.open_sealed(&record)) {
                None => self.push(&record),
                Some(Ok(opened)) => self.push(&opened),
                // A damaged record is skipped, so its text will be embedded again.
                Some(Err(OpenError::Damaged)) => {}
                Some(Err(missing_key)) => return Err(missing_key.into()),
            }
            self.bytes_read += record.len() as u64;
        }
        Ok(self.bytes_read > before)
    }

    fn push(&mut self, record: &[u8]) {
        let Some((key, numbers)) = record.split_first_chunk() else { return };
        let start = self.numbers.len();
        self.numbers.extend(numbers.iter().map(|byte| byte.cast_signed()));
        self.rows.insert(u64::from_le_bytes(*key), self.lengths.len() as u32);
        self.lengths.push(length(&self.numbers[start..]));
    }

    /// Appends embeddings, each with the fingerprint of its text.
    pub fn add(&mut self, new: &[(u64, Vector)]) -> Result<()> {
        let mut records = Vec::new();
        for (key, vector) in new {
            records.extend(key.to_le_bytes());
            records.extend(vector.0.iter().map(|number| number.cast_unsigned()));
        }
        self.append(&records)?;
        self.refresh().map(drop)
    }

    /// Moves the vectors of a plain file into this one, since embedding them again can take hours.
    pub fn migrate_from(&self, plain: &Path) -> Result<()> {
        let mut file = match File::open(plain) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            file => file?,
        };
        file.lock()?;
        // Another process may have done it meanwhile.
        if plain.exists() {
            let batch_bytes = RECORDS_MOVED_AT_ONCE * (8 + self.width) as u64;
            let mut records = Vec::new();
            while file.by_ref().take(batch_bytes).read_to_end(&mut records)? > 0 {
                self.append(&std::mem::take(&mut records))?;
            }
            std::fs::remove_file(plain)?;
        }
        Ok(())
    }

    fn append(&self, plain_records: &[u8]) -> Result<()> {
        let records = plain_records.chunks_exact(8 + self.width).map(|it| self.keys.seal(it));
        let records = Vec::from_iter(records).concat();
        let file = File::options().create(true).truncate(false).write(true).open(&self.path)?;
        file.lock()?;
        // This overwrites any half record that a killed process left.
        let size = file.metadata()?.len();
        Ok(file.write_all_at(&records, size - size % self.record_bytes() as u64)?)
    }

    /// Returns where a text's embedding stands in the result of [`Self::cosines`].
    pub fn row(&self, key: u64) -> Option<u32> {
        self.rows.get(&key).copied()
    }

    /// Returns the embedding of the text with this fingerprint.
    pub fn get(&self, key: u64) -> Option<Vector> {
        let start = self.row(key)? as usize * self.width;
        Some(Vector(self.numbers[start..][..self.width].to_vec()))
    }

    /// Returns the cosine similarity of each stored embedding to the query.
    pub fn cosines(&self, query: &Vector) -> Vec<f32> {
        let mut cosines = vec![0.0; self.lengths.len()];
        simd::run(Scan { store: self, query, cosines: &mut cosines });
        cosines
    }
}

/// The comparison of one query with every stored embedding.
struct Scan<'a> {
    store: &'a VectorStore,
    query: &'a Vector,
    cosines: &'a mut [f32],
}

impl Kernel for Scan<'_> {
    #[inline(always)]
    fn run<const LANES: usize, const IS_FUSED: bool>(self) {
        let Self { store, query, cosines } = self;
        let own = length(&query.0);
        let rows = store.numbers.chunks_exact(store.width).zip(&store.lengths);
        for (cosine, (row, length)) in cosines.iter_mut().zip(rows) {
            *cosine = dot(row, &query.0) / (own * length);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn half_a_record_is_passed_over_and_then_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("v");
        let east = Vector::new(&[3.0, 0.0]);
        VectorStore::new(path.clone(), 2, Keys::default()).add(&[(1, east.clone())]).unwrap();
        File::options().write(true).open(&path).unwrap().write_all_at(b"torn", 10).unwrap();

        let mut reader = VectorStore::new(path, 2, Keys::default());
        assert!(reader.refresh().unwrap() && !reader.refresh().unwrap());
        reader.reopen().add(&[(2, Vector::new(&[0.0, 0.1]))]).unwrap();
        assert!(reader.refresh().unwrap());
        assert_eq!((reader.row(2), reader.cosines(&east)), (Some(1), vec![1.0, 0.0]));
    }

    #[test]
    fn plain_vectors_move_to_a_sealed_file_that_needs_its_key() {
        let folder = tempfile::tempdir().unwrap();
        let [plain, sealed] = ["plain", "sealed"].map(|name| folder.path().join(name));
        let east = Vector::new(&[3.0, 0.0]);
        let fingerprint = u64::from_le_bytes(*b"windmill");
        VectorStore::new(plain.clone(), 2, Keys::default())
            .add(&[(fingerprint, east.clone())])
            .unwrap();

        let with_key =
            |key: &str| VectorStore::new(sealed.clone(), 2, Keys::parse(&key.repeat(32)).unwrap());
        let mut vectors = with_key("0a");
        vectors.migrate_from(&plain).unwrap();
        vectors.add(&[(2, Vector::new(&[0.0, 0.1]))]).unwrap();
        assert_eq!((vectors.row(fingerprint), vectors.cosines(&east)), (Some(0), vec![1.0, 0.0]));
        assert!(!plain.exists());
        assert!(!String::from_utf8_lossy(&std::fs::read(&sealed).unwrap()).contains("windmill"));
        assert!(with_key("0b").refresh().is_err());
    }
}
