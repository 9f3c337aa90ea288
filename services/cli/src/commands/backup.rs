//! `belay backup` and `restore`. A backup is laid out as a data folder is, less what can be rebuilt.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::{Component, Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use belay_core::erasure::ErasureRequest;
use belay_node::erasure::{self, ledger};
use belay_node::{DataFolder, EMBEDDED, NodeConfig, project};
use belay_orchestrator::now_ms;
use belay_protocol::text::count;
use belay_store::{Store, StoreOptions};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::application::Applications;
use crate::client::{self, Ownership};
use crate::global::Global;
use crate::output;

const MANIFEST: &str = "backup.json";
const VERSION: u32 = 1;

/// Lists a backup's files, since RocksDB would not notice the loss of the one with its latest
/// writes.
#[derive(Serialize, Deserialize)]
struct Manifest {
    version: u32,
    /// The hash of each file, by its path.
    files: BTreeMap<PathBuf, String>,
}

/// The folders that a restore replaces, each as a whole. The runs come last, so that a restore which
/// is cut short leaves none to go on without their agents' data.
fn parts(global: &Global) -> Vec<PathBuf> {
    global.node.application_folders().cloned().chain([EMBEDDED.into()]).collect()
}

pub async fn backup(global: &Global, to: &Path, applications: Applications) -> Result<ExitCode> {
    embedded_store_options(global)?;
    let is_free = to.read_dir().map_or(!to.exists(), |mut files| files.next().is_none());
    ensure!(is_free, "{} is not empty; name a new folder for each backup", to.display());
    let place = DataFolder::locate(&global.node);
    ensure!(
        parts(global).iter().any(|part| place.join(part).exists()),
        "there is nothing to back up in {}; check --project and --data",
        place.display()
    );
    let unwritable = || format!("{} cannot be written", to.display());
    // The draft is inside the folder, which may be a link or the mount point of another disk.
    let draft = belay_node::permissions::create_private(to)
        .and_then(|()| tempfile::Builder::new().prefix(".copying-").tempdir_in(to))
        .with_context(unwritable)?;

    // The runs are copied first, so that all which their finished steps wrote is in the agents' data.
    let folder = DataFolder::open(&global.node)?;
    let copy = |from: &Path| copy_folder(from, &draft.path().join(EMBEDDED));
    ledger::note_backup(folder.path(), to)?;
    match client::lock_or_ask_owner(global, |owner| async move { owner.freeze().await }).await? {
        Ownership::Locked(_) if !folder.store(None).exists() => {}
        Ownership::Locked(_lock) => copy(&folder.store(None)).with_context(unwritable)?,
        Ownership::Answered(name) => {
            let frozen = folder.path().join(name);
            let copied = copy(&frozen);
            fs::remove_dir_all(frozen)?;
            copied.with_context(unwritable)?;
        }
    }
    applications.iter().try_for_each(|it| it.back_up(folder.path(), draft.path()))?;

    let whole = std::path::absolute(to)?;
    let finish = || {
        let manifest = Manifest { version: VERSION, files: sync_and_hash(draft.path())? };
        fs::write(draft.path().join(MANIFEST), json!(manifest).to_string())?;
        File::open(draft.path().join(MANIFEST))?.sync_all()?;
        // The manifest comes last, so that a backup which is cut short cannot pass for a whole one.
        let parts = parts(global).into_iter().filter(|part| draft.path().join(part).exists());
        let mut parts = parts.chain([MANIFEST.into()]);
        parts.try_for_each(|part| move_folder(&draft.path().join(&part), &whole.join(&part)))
    };
    finish().with_context(unwritable)?;
    // An erasure may have come since the runs were copied.
    ledger::add(to, &ledger::read(folder.path())?)?;
    report(global, json!({"backup": to}), format!("The backup is in {}.", to.display()))
}

pub fn restore(
    global: &Global,
    from: &Path,
    replace: bool,
    applications: Applications,
) -> Result<ExitCode> {
    let store_options = embedded_store_options(global)?;
    let unusable = || format!("{} is no backup, or not a whole one", from.display());
    let manifest = fs::read(from.join(MANIFEST)).with_context(unusable)?;
    let manifest: Manifest = serde_json::from_slice(&manifest).with_context(unusable)?;
    ensure!(manifest.version == VERSION, "{} is from a newer Belay", from.display());

    let folder = DataFolder::open(&global.node)?;
    let data = folder.path();
    let lock = folder.try_lock()?;
    ensure!(
        lock.is_some() && !parts(global).iter().any(|part| is_in_use(&data.join(part))),
        "Belay is using the data folder; stop it, or give another with --data"
    );
    let present: Vec<_> =
        parts(global).into_iter().filter(|part| data.join(part).exists()).collect();
    ensure!(
        replace || present.is_empty(),
        "the data folder already has runs or agents' data; add --replace, or give another with --data"
    );
    // What is there stays until its successor is known to be whole.
    let draft = tempfile::Builder::new().prefix(".restoring-").tempdir_in(data)?;
    for path in manifest.files.keys() {
        let is_plain = path.components().all(|it| matches!(it, Component::Normal(_)));
        let is_known = is_plain && parts(global).iter().any(|part| path.parent() == Some(part));
        ensure!(is_known, "{}: it lists {}", unusable(), path.display());
        let copy = draft.path().join(path);
        fs::create_dir_all(copy.parent().unwrap_or(data))?;
        fs::copy(from.join(path), copy).with_context(unusable)?;
    }
    ensure!(sync_and_hash(draft.path())? == manifest.files, "{}: a file has changed", unusable());
    let runs = draft.path().join(EMBEDDED);
    let live_runs = match Store::open_if_any(&runs, &store_options).with_context(unusable)? {
        Some(_) => Store::open(&runs, &store_options)?.note_restore(now_ms())?,
        None => 0,
    };

    let erasures = known_erasures(global, data, from)?;
    erasure::erase_in_folder(&global.node, draft.path(), &erasures)
        .context("the erasures since the backup cannot be repeated in it")?;
    applications.iter().try_for_each(|it| it.prepare_restored(global, from, draft.path()))?;
    let kept = data.join(format!("before-restore-{}", now_ms()));
    present.iter().rev().try_for_each(|part| move_folder(&data.join(part), &kept.join(part)))?;
    if !present.is_empty() {
        output::note(format_args!("What was there is kept in {}", kept.display()));
    }
    for part in parts(global).iter().filter(|part| draft.path().join(part).exists()) {
        move_folder(&draft.path().join(part), &data.join(part))?;
    }
    // An erasure that was under way has not reached all that has just been set aside.
    erasure::erase_in_old_folders(&global.node, data, &erasures).into_iter().for_each(output::note);
    let sentence = format!(
        "Restored, with {} that had not ended. In those, a person is asked before each irreversible \
         step, since it may have been done after the backup.",
        count(live_runs, "run")
    );
    report(global, json!({"restored": data}), sentence)
}

/// Gathers in the data folder the erasures that it, the backup and the project's own folder know of.
fn known_erasures(global: &Global, data: &Path, backup: &Path) -> Result<Vec<ErasureRequest>> {
    let usual = DataFolder::locate(&NodeConfig { data: None, ..global.node.clone() });
    for folder in [backup, &usual] {
        ledger::add(data, &ledger::read(folder)?)?;
    }
    ledger::note_backup(data, backup)?;
    ledger::read(data)
}

fn embedded_store_options(global: &Global) -> Result<StoreOptions> {
    let settings = project::settings(&global.node)?;
    ensure!(
        global.node.brokers(&settings).is_none(),
        "on Kafka the topics are what to back up; a data folder is built again from them"
    );
    ensure!(
        global.server.is_none(),
        "this works on a data folder; run it beside the server, without --server"
    );
    belay_node::store_options(&settings.storage, &global.node.project)
}

/// Whether an application's job is writing to a folder. Such a job does not own the data folder,
/// and locks a file of its own instead.
fn is_in_use(part: &Path) -> bool {
    let paths = part.read_dir().into_iter().flatten().flatten().map(|file| file.path());
    let mut locks = paths.filter(|path| path.extension().is_some_and(|it| it == "lock"));
    locks.any(|path| File::open(path).is_ok_and(|file| file.try_lock().is_err()))
}

fn copy_folder(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir_all(to)?;
    from.read_dir()?.try_for_each(|file| {
        let file = file?;
        fs::copy(file.path(), to.join(file.file_name())).map(drop)
    })
}

/// Makes all under the folder durable, and returns each file's hash by its path from there.
fn sync_and_hash(root: &Path) -> io::Result<BTreeMap<PathBuf, String>> {
    let mut hashes = BTreeMap::new();
    let mut left = vec![PathBuf::new()];
    while let Some(path) = left.pop() {
        let file = File::open(root.join(&path))?;
        file.sync_all()?;
        if file.metadata()?.is_dir() {
            for entry in root.join(&path).read_dir()? {
                left.push(path.join(entry?.file_name()));
            }
        } else {
            hashes.insert(path, blake3::Hasher::new().update_reader(file)?.finalize().to_string());
        }
    }
    Ok(hashes)
}

fn move_folder(from: &Path, to: &Path) -> io::Result<()> {
    let parent = to.parent().unwrap_or(to);
    let new_folders = parent.ancestors().take_while(|folder| !folder.exists()).count();
    fs::create_dir_all(parent)?;
    fs::rename(from, to)?;
    parent.ancestors().take(new_folders + 1).try_for_each(|folder| File::open(folder)?.sync_all())
}

fn report(global: &Global, line: serde_json::Value, sentence: String) -> Result<ExitCode> {
    if global.json { output::print_json(&line) } else { output::print(sentence) }?;
    Ok(ExitCode::SUCCESS)
}
