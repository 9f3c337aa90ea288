//! A file that marks a command for many runs as begun, until it has reached them all.
//!
//! It tells a repeat after a crash, which must reuse the idempotency key, from a new command with
//! the same words, which must not.

use std::fs;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use belay_core::Command;
use belay_node::{DataFolder, RunView, Selection, permissions};
use belay_protocol::{Json, Millis};
use belay_store::{Filter, Order};
use serde::{Deserialize, Serialize};

use crate::args::Many;
use crate::global::Global;

const FOLDER: &str = "unfinished-commands";

/// What a command's first try has fixed.
#[derive(Serialize, Deserialize)]
pub(super) struct Intent {
    pub key: String,
    since_ms: Option<Millis>,
    until_ms: Option<Millis>,
    last_run: String,
}

impl Intent {
    /// Fixes the range between the first and the last of the runs that the command is for now.
    pub fn new(selection: &Selection, first: &RunView, last_run: String) -> Self {
        let until_ms = match selection.pagination.order {
            Order::Oldest => selection.filter.until_ms,
            Order::Newest => Some(first.started_at_ms + 1),
        };
        let since_ms = selection.filter.since_ms;
        Self { key: belay_orchestrator::unique_id(), since_ms, until_ms, last_run }
    }

    pub fn narrow(&self, selection: &mut Selection) {
        selection.filter.since_ms = self.since_ms;
        selection.filter.until_ms = self.until_ms;
        selection.options.through = Some(self.last_run.clone());
    }
}

pub(super) struct Journal {
    folder: PathBuf,
    name: String,
}

impl Journal {
    pub fn of(
        global: &Global,
        selection: &Selection,
        command: &Command,
        many: &Many,
    ) -> Result<Self> {
        let place = match &global.server {
            Some(_) => state_folder()?.join("belay"),
            None => DataFolder::locate(&global.node),
        };
        let Selection { filter, pagination, options } = selection;
        // A time such as `2h` means another moment on each try, so it counts as it was typed.
        let times = many.runs.choice.typed_times();
        let words = (&global.server, command, pagination, &options.search, times);
        let filter = Filter { since_ms: None, until_ms: None, ..filter.clone() };
        Ok(Self { folder: place.join(FOLDER), name: Json::of(&(words, filter)).digest() })
    }

    /// Returns what an earlier try of the same command left, if it never finished.
    pub fn read(&self) -> Result<Option<Intent>> {
        let read = || match fs::read(self.path()) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            bytes => anyhow::Ok(Some(serde_json::from_slice(&bytes?)?)),
        };
        read().with_context(|| format!("cannot read {}", self.path().display()))
    }

    pub fn write(&self, intent: &Intent) -> Result<()> {
        let write = || {
            permissions::create_private(&self.folder)?;
            let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
            file.write_all(Json::of(intent).text().as_bytes())?;
            file.as_file().sync_all()?;
            file.persist(self.path())?;
            fs::File::open(&self.folder)?.sync_all()
        };
        write().with_context(|| format!("cannot note the command in {}", self.folder.display()))
    }

    pub fn remove(&self) -> Result<()> {
        match fs::remove_file(self.path()) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed.with_context(|| format!("cannot remove {}", self.path().display())),
        }
    }

    fn path(&self) -> PathBuf {
        self.folder.join(&self.name)
    }
}

fn state_folder() -> Result<PathBuf> {
    let set = |name| std::env::var_os(name).filter(|value| !value.is_empty());
    let in_home = || Some(Path::new(&set("HOME")?).join(".local/state"));
    (set("XDG_STATE_HOME").map(PathBuf::from).or_else(in_home))
        .context("there is no folder in which to note the command; set XDG_STATE_HOME")
}
