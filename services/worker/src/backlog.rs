//! The tasks that wait for a process, in order and in bounded memory.

use std::collections::{HashSet, VecDeque};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use belay_encryption::Keys;
use belay_protocol::{Attempt, Task};

const MAX_IN_MEMORY: usize = 4096;
const MAX_BYTES_IN_MEMORY: usize = 8 << 20;
const MAX_REMEMBERED_STOPS: usize = 100_000;

/// A queue whose front is in memory, and whose rest is in a temporary file.
pub(crate) struct Backlog {
    front: VecDeque<Task>,
    front_bytes: usize,
    overflow: Overflow,
    /// The attempts that were stopped before their tasks came. Stops and tasks travel apart, so
    /// either can be first.
    stopped: HashSet<Attempt>,
    stop_order: VecDeque<Attempt>,
}

/// An unnamed file of length-prefixed tasks. It need not survive a crash, since the log has them all.
struct Overflow {
    folder: PathBuf,
    keys: Keys,
    file: Option<File>,
    read_at: u64,
    write_at: u64,
    count: usize,
}

impl Backlog {
    pub fn new(folder: PathBuf, keys: Keys) -> Self {
        let overflow = Overflow { folder, keys, file: None, read_at: 0, write_at: 0, count: 0 };
        Self {
            front: VecDeque::new(),
            front_bytes: 0,
            overflow,
            stopped: HashSet::new(),
            stop_order: VecDeque::new(),
        }
    }

    pub fn len(&self) -> usize {
        self.front.len() + self.overflow.count
    }

    pub fn push(&mut self, task: Task) {
        let fits = self.overflow.count == 0
            && self.front.len() < MAX_IN_MEMORY
            && self.front_bytes < MAX_BYTES_IN_MEMORY;
        // With no room on the disk either, going over the bound beats losing the task.
        if fits || self.overflow.push(&task).is_err() {
            self.front_bytes += task.bytes();
            self.front.push_back(task);
        }
    }

    /// Puts a task at the front, whatever the bounds.
    pub fn put_back(&mut self, task: Task) {
        self.front_bytes += task.bytes();
        self.front.push_front(task);
    }

    pub fn pop(&mut self) -> Option<Task> {
        self.remove(0).or_else(|| self.overflow.pop())
    }

    fn remove(&mut self, index: usize) -> Option<Task> {
        self.front.remove(index).inspect(|task| self.front_bytes -= task.bytes())
    }

    /// Takes out those tasks of a run that are in memory.
    pub fn take_run(&mut self, run_id: &str) -> VecDeque<Task> {
        let is_of_run = |task: &Task| task.attempt.run_id == run_id;
        let position = |backlog: &Self| backlog.front.iter().position(is_of_run);
        std::iter::from_fn(|| self.remove(position(self)?)).collect()
    }

    /// Takes the task out if it is in memory, and otherwise remembers to drop it when it turns up.
    pub fn stop(&mut self, attempt: &Attempt) -> Option<Task> {
        if let Some(index) = self.front.iter().position(|task| task.attempt == *attempt) {
            return self.remove(index);
        }
        if self.stopped.insert(attempt.clone()) {
            self.stop_order.push_back(attempt.clone());
        }
        if self.stop_order.len() > MAX_REMEMBERED_STOPS {
            self.stop_order.pop_front().map(|oldest| self.stopped.remove(&oldest));
        }
        None
    }

    pub fn was_stopped(&self, attempt: &Attempt) -> bool {
        self.stopped.contains(attempt)
    }
}

impl Overflow {
    fn push(&mut self, task: &Task) -> std::io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile_in(&self.folder)?),
        };
        let text = self.keys.seal(serde_json::to_vec(task)?);
        let record = [&(text.len() as u64).to_le_bytes()[..], &text].concat();
        file.write_all_at(&record, self.write_at)?;
        self.write_at += record.len() as u64;
        self.count += 1;
        Ok(())
    }

    fn pop(&mut self) -> Option<Task> {
        self.file.as_ref().filter(|_| self.count > 0)?;
        // Going on would strand runs, and a restart derives their tasks again.
        let task = self.read().expect("the file of waiting tasks can be read back");
        self.count -= 1;
        if self.count == 0 {
            self.file = None;
            self.read_at = 0;
            self.write_at = 0;
        }
        Some(task)
    }

    fn read(&mut self) -> std::io::Result<Task> {
        let file = self.file.as_ref().ok_or(std::io::ErrorKind::NotFound)?;
        let mut length = [0; 8];
        file.read_exact_at(&mut length, self.read_at)?;
        let mut text = vec![0; u64::from_le_bytes(length) as usize];
        file.read_exact_at(&mut text, self.read_at + 8)?;
        self.read_at += 8 + text.len() as u64;
        Ok(serde_json::from_slice(&self.keys.open(text)?)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn task(number: u32) -> Task {
        let attempt =
            serde_json::json!({"run_id": "w:1", "key": "k", "agent": "a", "number": number});
        serde_json::from_value(serde_json::json!({
            "attempt": attempt, "caller": "w:1", "input": {}, "checkpoint": null, "traceparent": "",
            "timeout_ms": 1, "needs_claim": false, "alone": false, "fresh": false,
        }))
        .unwrap()
    }

    #[test]
    fn with_a_key_the_overflow_holds_no_task_in_the_clear() {
        for keys in [Keys::default(), Keys::parse(&"0a".repeat(32)).unwrap()] {
            let mut overflow = Backlog::new(std::env::temp_dir(), keys.clone()).overflow;
            overflow.push(&task(7)).unwrap();
            let mut bytes = vec![0; overflow.write_at as usize];
            overflow.file.as_ref().unwrap().read_exact_at(&mut bytes, 0).unwrap();
            assert_eq!(String::from_utf8_lossy(&bytes).contains("run_id"), keys.is_empty());
            assert_eq!(overflow.pop().unwrap().attempt.number, 7);
        }
    }

    #[test]
    fn order_holds_across_the_overflow() {
        let mut backlog = Backlog::new(std::env::temp_dir(), Keys::default());
        let mut taken = Vec::new();
        for number in 0..10_000 {
            backlog.push(task(number));
            assert!(backlog.front.len() <= MAX_IN_MEMORY);
            if number % 3 == 0 {
                taken.extend(backlog.pop());
            }
        }
        taken.extend(std::iter::from_fn(|| backlog.pop()));
        assert!(taken.iter().map(|task| task.attempt.number).eq(0..10_000));
    }
}
