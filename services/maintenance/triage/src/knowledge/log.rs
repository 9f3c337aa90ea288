//! A log, such as that of imports and corrections: a file when embedded, and a topic on Kafka.

use std::fs::File;
use std::io::{BufRead, BufReader, ErrorKind, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use belay_encryption::Keys;
use belay_protocol::feed::{Feed, Offsets};

use super::Entry;

const BROKER_PATIENCE: Duration = Duration::from_secs(15);
const ENTRIES_AT_ONCE: usize = 10_000;

/// A position is a byte of the file, or an offset of the topic's one partition.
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

impl Log {
    /// Returns once they are durable. After an error some may be, and appending again is harmless.
    pub fn append(&self, entries: &[Entry]) -> Result<()> {
        for entries in entries.chunks(ENTRIES_AT_ONCE) {
            // A passage's key has its manual's name.
            let record =
                |entry: &Entry| Ok((self.keys.alias(&entry.key()), entry.encode(&self.keys)?));
            let records = entries.iter().map(record);
            self.append_records(&records.collect::<Result<Vec<_>>>()?)?;
        }
        Ok(())
    }

    /// Takes keys and values, which are already sealed and have no line break.
    pub fn append_records(&self, records: &[(String, Vec<u8>)]) -> Result<()> {
        self.keys.record_in(&self.folder)?;
        match &self.backend {
            Backend::Topic(feed) => feed.publish(records),
            Backend::File(path) => append_lines(path, records)
                .with_context(|| format!("{} cannot be written", path.display())),
        }
    }

    /// Gives `take` each record that the cursor has not yet passed.
    pub fn read_new(
        &self,
        cursor: &mut Cursor,
        take: &mut dyn FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let end = self.end()?;
        if cursor.position >= end {
            return Ok(());
        }
        let mut next = cursor.next.take().map_or_else(|| self.records(cursor.position), Ok)?;
        while cursor.position < end {
            let (record, after) = next()?;
            record.as_deref().map_or(Ok(()), &mut *take)?;
            cursor.position = after;
        }
        // A consumer is slow to make. A file's buffer may hold half a line that is later replaced.
        cursor.next = matches!(self.backend, Backend::Topic(_)).then_some(next);
        Ok(())
    }

    /// Just past the last whole entry.
    pub fn end(&self) -> Result<u64> {
        match &self.backend {
            Backend::Topic(feed) => {
                let Offsets(ends) = feed.end(BROKER_PATIENCE)?;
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

    fn records(&self, from: u64) -> Result<Box<Next>> {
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
                    let record = follower.next(BROKER_PATIENCE)?;
                    let after = follower.offsets().0.values().sum::<i64>().try_into()?;
                    ensure!(after > position, "Kafka does not answer for topic {}", feed.topic());
                    position = after;
                    Ok((record.map(|record| record.value), after))
                }))
            }
        }
    }
}

/// The next record, if the position did not only pass a gap, and the position after it.
type Next = dyn FnMut() -> Result<(Option<Vec<u8>>, u64)>;

#[derive(Default)]
pub(crate) struct Cursor {
    position: u64,
    next: Option<Box<Next>>,
}

fn append_lines(path: &Path, records: &[(String, Vec<u8>)]) -> std::io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    std::fs::create_dir_all(folder)?;
    let file = File::options().create(true).truncate(false).read(true).write(true).open(path)?;
    file.lock()?;
    // Half a line is what a killed import left, and was never acknowledged.
    let end = whole_lines(&file)?;
    file.set_len(end)?;
    let lines = records.iter().flat_map(|(_, entry)| [&entry[..], b"\n"]).collect::<Vec<_>>();
    file.write_all_at(&lines.concat(), end)?;
    file.sync_data()?;
    // A new file is durable only once the folders that lead to it are.
    let mut new_folders = folder.ancestors().take(if end == 0 { 4 } else { 0 });
    new_folders.try_for_each(|folder| File::open(folder)?.sync_all())
}

/// The length of the file up to its last line break.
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
