//! Notices that an agent's code has changed since its processes started.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Instant, SystemTime};

use crate::code::SOURCE_ENDINGS;
use crate::launch::LaunchSpec;

const MAX_FILES: usize = 2000;
/// After a look at the files, the next comes no sooner than this many times as long as it took.
const PAUSE_FACTOR: u32 = 20;

/// When a file was last written, and its size. It is None for one that is gone.
type Stamp = Option<(SystemTime, u64)>;

/// The source files of one agent, as they were when its oldest process started.
#[derive(Default)]
pub(super) struct CodeWatch {
    files: BTreeMap<PathBuf, Stamp>,
    not_before: Option<Instant>,
}

impl CodeWatch {
    /// Watches the program and the scripts that a command names, and the scripts beside those.
    /// Any other argument may be data that the agent writes.
    pub fn add_command(&mut self, launch: &LaunchSpec, project: &Path) {
        let words = launch.runner.command.iter().flatten().map(|word| project.join(&word.0));
        for (index, path) in words.enumerate().filter(|(_, path)| path.is_file()) {
            let ending =
                path.extension().filter(|it| SOURCE_ENDINGS.iter().any(|known| it == known));
            let folder = ending.and(path.parent()).and_then(|folder| folder.read_dir().ok());
            let beside = folder.into_iter().flatten().flatten().map(|entry| entry.path());
            let scripts: Vec<_> = beside.filter(|it| it.extension() == ending).collect();
            self.add(
                (index == 0 || ending.is_some()).then(|| path.clone()).into_iter().chain(scripts),
            );
        }
    }

    /// Watches further files.
    pub fn add(&mut self, paths: impl Iterator<Item = PathBuf>) {
        for path in paths.take(MAX_FILES.saturating_sub(self.files.len())) {
            self.files.entry(path).or_insert_with_key(|path| stamp(path));
        }
    }

    /// Returns whether a file has changed, and then forgets them all.
    pub fn take_change(&mut self) -> bool {
        let began = Instant::now();
        if self.files.is_empty() || self.not_before.is_some_and(|then| began < then) {
            return false;
        }
        let has_changed = self.files.iter().any(|(path, known)| stamp(path) != *known);
        // A look that was held up by other work must not make the pause long.
        let longest = std::time::Duration::from_micros(5) * self.files.len() as u32;
        self.not_before = Some(began + began.elapsed().min(longest) * PAUSE_FACTOR);
        if has_changed {
            self.files.clear();
        }
        has_changed
    }
}

fn stamp(path: &Path) -> Stamp {
    let metadata = path.metadata().ok()?;
    Some((metadata.modified().ok()?, metadata.len()))
}
