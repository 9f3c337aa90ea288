//! A log, such as that of imports and corrections: a file when embedded, and a topic on Kafka.

use std::fs::File;
use std::io::{BufRead, BufReader, ErrorKind, Read, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use belay_encryption::Keys;
use belay_protocol::feed::{Feed, Offsets};

use super::Entry;

pub(super) const BROKER_TIMEOUT: Duration = Duration::from_secs(15);
const ENTRIES_AT_ONCE: usize = 10_000;

/// An append-only log. A position in it is a byte of the file, or an offset of the topic's one
/// partition.
pub(crate) struct Log {
    pub(super) backend: Backend,
    /// Where this process keeps all that it derives from the log.
    pub(super) folder: PathBuf,
    pub keys: Keys,
}

pub(super) enum Backend {
    File(PathBuf),
    Topic(Arc<dyn Feed>),
}

/// When an append to a file is synced to the disk. A topic always waits for its brokers.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Flush {
    Now,
    /// It is left to the kernel or to the next append, so only a power cut can lose it.
    Later,
}

impl Log {
    /// Returns once the entries are durable. After an error some may be, and appending again is
    /// harmless.
    pub fn append(&self, entries: &[Entry]) -> Result<()> {
        for entries in entries.chunks(ENTRIES_AT_ONCE) {
            // The key is hashed, since a passage's key holds its manual's name.
            let record =
                |entry: &Entry| Ok((self.keys.alias(&entry.key()), entry.encode(&self.keys)?));
            let records = entries.iter().map(record);
            self.append_records(&records.collect::<Result<Vec<_>>>()?, Flush::Now)?;
        }
        Ok(())
    }

    /// Appends keys and values. The values must already be encrypted, and have no line break.
    pub fn append_records(&self, records: &[(String, Vec<u8>)], flush: Flush) -> Result<()> {
        self.keys.record_in(&self.folder)?;
        match &self.backend {
            Backend::Topic(feed) => feed.publish(records),
            Backend::File(path) => append_lines(path, records, flush)
                .with_context(|| format!("{} cannot be written", path.display())),
        }
    }

    /// Gives `take` each record that the cursor has not yet passed.
    pub fn read_new(
        &self,
        cursor: &mut Cursor,
        take: &mut dyn FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        match &self.backend {
            Backend::File(path) => cursor
                .read_lines(path, take)
                .with_context(|| format!("{} cannot be read", path.display())),
            Backend::Topic(_) => {
                let end = self.end()?;
                while cursor.position < end {
                    // A consumer is slow to make, so it is kept for as long as it works.
                    let next = cursor.consumer.take();
                    let mut next = next.map_or_else(|| self.records(cursor.position), Ok)?;
                    let (record, after) = next()?;
                    record.as_deref().map_or(Ok(()), &mut *take)?;
                    cursor.position = after;
                    cursor.consumer = Some(next);
                }
                Ok(())
            }
        }
    }

    /// Removes the expired records at the start of a file. A topic's retention does that for it.
    pub fn trim(&self, has_expired: &dyn Fn(&[u8]) -> bool) -> Result<()> {
        match &self.backend {
            Backend::File(path) if path.exists() => trim_lines(path, has_expired)
                .with_context(|| format!("{} cannot be trimmed", path.display())),
            _ => Ok(()),
        }
    }

    /// Returns the position just past the last whole entry.
    pub fn end(&self) -> Result<u64> {
        match &self.backend {
            Backend::Topic(feed) => {
                let Offsets(ends) = feed.end(BROKER_TIMEOUT)?;
                ensure!(ends.len() == 1, "topic {} must have one partition", feed.topic());
                Ok(ends.into_values().sum::<i64>().try_into()?)
            }
            Backend::File(path) => match File::open(path) {
                Err(error) if error.kind() == ErrorKind::NotFound => Ok(0),
                file => (file
                    .and_then(|file| file.lock_shared().and_then(|()| whole_lines(&file))))
                .with_context(|| format!("{} cannot be read", path.display())),
            },
        }
    }

    /// Gives `take` the entries between two positions, some at a time, with the position reached.
    pub fn read(
        &self,
        from: u64,
        end: u64,
        take: &mut dyn FnMut(Vec<Entry>, u64) -> Result<()>,
    ) -> Result<()> {
        let mut next = self.records(from)?;
        let mut position = from;
        let mut entries = Vec::new();
        while position < end {
            let (record, after) = next()?;
            match record.as_deref().map(|bytes| Entry::decode(bytes, &self.keys)).transpose()? {
                Some(None) => {
                    eprintln!("the history's record at {position} is damaged, and is passed over")
                }
                entry => entries.extend(entry.flatten()),
            }
            position = after;
            if entries.len() == ENTRIES_AT_ONCE || position >= end {
                take(std::mem::take(&mut entries), position)?;
            }
        }
        Ok(())
    }

    /// Reads the records from a position on, with the marks and copies of rewrites among them.
    pub(super) fn written_records(&self, from: u64) -> Result<Box<Next>> {
        match &self.backend {
            Backend::File(path) => {
                let path = path.clone();
                let mut file = BufReader::new(File::open(&path)?);
                let mut position = file.seek(SeekFrom::Start(from))?;
                Ok(Box::new(move || {
                    let mut line = Vec::new();
                    position += file.read_until(b'\n', &mut line)? as u64;
                    ensure!(!line.is_empty(), "{} has been cut short", path.display());
                    Ok((Some(line), position))
                }))
            }
            Backend::Topic(feed) => {
                let feed = feed.clone();
                let mut follower = feed.follow(&Offsets([(0, from.try_into()?)].into()))?;
                let mut position = from;
                Ok(Box::new(move || {
                    let record = follower.next(BROKER_TIMEOUT)?;
                    let after = follower.offsets().0.values().sum::<i64>().try_into()?;
                    ensure!(after > position, "Kafka does not answer for topic {}", feed.topic());
                    position = after;
                    Ok((record.map(|record| record.value), after))
                }))
            }
        }
    }
}

/// Gives the next record, or None for a gap in the offsets, and the position after it.
pub(super) type Next = dyn FnMut() -> Result<(Option<Vec<u8>>, u64)>;

/// How far one process has read a log.
#[derive(Default)]
pub(crate) struct Cursor {
    position: u64,
    consumer: Option<Box<Next>>,
    /// The file stays open, since trimming replaces it and the position holds only for this one.
    file: Option<File>,
}

impl Cursor {
    /// Whether the log has been trimmed since this began to read it, so that it must start again.
    pub fn is_outdated(&self) -> std::io::Result<bool> {
        self.file.as_ref().map_or(Ok(false), is_replaced)
    }

    fn read_lines(&mut self, path: &Path, take: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let mut file: &File = match &mut self.file {
            Some(file) => file,
            none => none.insert(File::open(path)?),
        };
        file.lock_shared()?;
        let end = whole_lines(file);
        file.unlock()?;
        file.seek(SeekFrom::Start(self.position))?;
        for line in BufReader::new(file.take(end?.saturating_sub(self.position))).split(b'\n') {
            let line = line?;
            if !is_mark(&line) {
                take(&line)?;
            }
            self.position += line.len() as u64 + 1;
        }
        Ok(())
    }
}

/// Whether a record is a rewrite's mark. No entry starts with `#`.
pub(super) fn is_mark(record: &[u8]) -> bool {
    record.starts_with(b"#")
}

fn is_replaced(file: &File) -> std::io::Result<bool> {
    Ok(file.metadata()?.nlink() == 0)
}

/// Opens the file and waits for its lock, and does so again if it was replaced meanwhile.
pub(super) fn open_locked(path: &Path) -> std::io::Result<File> {
    loop {
        let file =
            File::options().create(true).truncate(false).read(true).write(true).open(path)?;
        file.lock()?;
        if !is_replaced(&file)? {
            return Ok(file);
        }
    }
}

fn trim_lines(path: &Path, has_expired: &dyn Fn(&[u8]) -> bool) -> std::io::Result<()> {
    let mut file = open_locked(path)?;
    let mut expired_bytes = 0;
    for line in BufReader::new(&file).split(b'\n') {
        let line = line?;
        if !has_expired(&line) {
            break;
        }
        expired_bytes += line.len() as u64 + 1;
    }
    if expired_bytes == 0 {
        return Ok(());
    }
    let unfinished = path.with_extension("new");
    let mut kept = File::create(&unfinished)?;
    // Nothing may be appended to the new file until its name is durable.
    kept.lock()?;
    file.seek(SeekFrom::Start(expired_bytes))?;
    std::io::copy(&mut file, &mut kept)?;
    kept.sync_all()?;
    std::fs::rename(unfinished, path)?;
    File::open(path.parent().unwrap_or(path))?.sync_all()
}

fn append_lines(path: &Path, records: &[(String, Vec<u8>)], flush: Flush) -> std::io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    std::fs::create_dir_all(folder)?;
    let file = open_locked(path)?;
    // Half a line is what a killed import left, and was never acknowledged.
    let end = whole_lines(&file)?;
    file.set_len(end)?;
    let lines = records.iter().flat_map(|(_, entry)| [&entry[..], b"\n"]).collect::<Vec<_>>();
    file.write_all_at(&lines.concat(), end)?;
    if flush == Flush::Now {
        file.sync_data()?;
    }
    // A new file is durable only once the folders that lead to it are.
    let mut new_folders = folder.ancestors().take(if end == 0 { 4 } else { 0 });
    new_folders.try_for_each(|folder| File::open(folder)?.sync_all())
}

/// Returns the length of the file up to its last line break.
fn whole_lines(file: &File) -> std::io::Result<u64> {
    let mut end = file.metadata()?.len();
    let mut buffer = [0; 512];
    while end > 0 {
        let start = end.saturating_sub(buffer.len() as u64);
        let tail = &mut buffer[..(end - start) as usize];
        file.read_exact_at(tail, start)?;
        if let Some(at) = tail.iter().rposition(|byte| *byte == b'\n') {
            return Ok(start + at as u64 + 1);
        }
        end = start;
    }
    Ok(0)
}
