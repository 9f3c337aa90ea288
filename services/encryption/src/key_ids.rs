//! A folder records each key that has sealed something in it, as an empty file `key-ID`.
//!
//! A missing key is then reported at once, before anything is written or mistaken for damage.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use crate::Keys;

const PREFIX: &str = "key-";

impl Keys {
    /// Fails unless these keys include every one that the folder has recorded.
    pub fn check_folder(&self, folder: &Path) -> io::Result<()> {
        recorded_ids(folder)?.into_iter().try_for_each(|id| {
            self.require(&id.to_be_bytes())
                .map_err(|cause| io::Error::other(format!("in {}, {cause}", folder.display())))
        })
    }

    /// Records the current key in the folder. Call it before sealing anything there.
    pub fn record_in(&self, folder: &Path) -> io::Result<()> {
        self.check_folder(folder)?;
        self.sealing_id().map_or(Ok(()), |id| record(folder, u32::from_be_bytes(id)))
    }
}

/// Copies a folder's key ids to a backup. Call it after copying the data, so that none is missed.
pub fn copy_key_ids(from: &Path, to: &Path) -> io::Result<()> {
    recorded_ids(from)?.into_iter().try_for_each(|id| record(to, id))
}

fn record(folder: &Path, id: u32) -> io::Result<()> {
    let file = folder.join(format!("{PREFIX}{id:08x}"));
    if !file.exists() {
        fs::create_dir_all(folder)?;
        File::create(file)?;
        File::open(folder)?.sync_all()?;
    }
    Ok(())
}

fn recorded_ids(folder: &Path) -> io::Result<Vec<u32>> {
    if !folder.is_dir() {
        return Ok(Vec::new());
    }
    let mut ids = Vec::new();
    for entry in fs::read_dir(folder)? {
        let name = entry?.file_name();
        let hex = name.to_str().and_then(|name| name.strip_prefix(PREFIX));
        ids.extend(hex.and_then(|hex| u32::from_str_radix(hex, 16).ok()));
    }
    Ok(ids)
}
