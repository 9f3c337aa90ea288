//! Fetches a model from a Hugging Face hub, into the cache that the hub's own clients use.
//!
//! The `hf-hub` crate does not fit. Version 1 always builds the Xet client, for four plain downloads.
//! Version 0.5 fails on mirrors that give a file's commit only in reply to HEAD.

use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use reqwest::StatusCode;
use reqwest::blocking::{Client, RequestBuilder};
use reqwest::redirect::Policy;

use crate::embedder::{CONFIG, POOLING, TOKENIZER, WEIGHTS};

const NEEDED: [&str; 3] = [CONFIG, TOKENIZER, WEIGHTS];
const CONNECT_WITHIN: Duration = Duration::from_secs(5);
const DEFAULT_SILENCE_SECONDS: u64 = 10;

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// Whether a model's name has the form `owner/model`.
pub fn is_name(name: &str) -> bool {
    let is_part = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    name.split_once('/').is_some_and(|(owner, model)| is_part(owner) && is_part(model))
}

fn repository(name: &str) -> Result<PathBuf> {
    let under = |name, rest| variable(name).map(|folder| Path::new(&folder).join(rest));
    let cache = under("HF_HUB_CACHE", "")
        .or_else(|| under("HF_HOME", "hub"))
        .or_else(|| under("XDG_CACHE_HOME", "huggingface/hub"))
        .or_else(|| under("HOME", ".cache/huggingface/hub"));
    let cache = cache.context("there is no folder to keep models in; set HF_HOME")?;
    Ok(cache.join(format!("models--{}", name.replace('/', "--"))))
}

/// Returns the model's folder, if it is in the cache. This never uses the network.
pub fn cached(name: &str) -> Option<PathBuf> {
    let repository = repository(name).ok()?;
    let commit = std::fs::read_to_string(repository.join("refs/main")).ok()?;
    let folder = repository.join("snapshots").join(commit.trim());
    NEEDED.iter().all(|file| folder.join(file).is_file()).then_some(folder)
}

/// Downloads the model, and returns its folder. `progress` gets the current file's bytes so far, and in all.
pub fn download(name: &str, progress: &mut dyn FnMut(u64, u64)) -> Result<PathBuf> {
    let is_on = |value: String| ["1", "on", "yes", "true"].contains(&value.to_lowercase().as_str());
    if variable("HF_HUB_OFFLINE").is_some_and(is_on) {
        bail!("it is not in the cache, and HF_HUB_OFFLINE is set");
    }
    let hub = variable("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into());
    let url =
        |commit, file| format!("{}/{name}/resolve/{commit}/{file}", hub.trim_end_matches('/'));
    let silence = variable("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|seconds| seconds.parse().ok());
    let silence = Duration::from_secs(silence.unwrap_or(DEFAULT_SILENCE_SECONDS));
    let client = |redirects| {
        Client::builder()
            .connect_timeout(CONNECT_WITHIN)
            .timeout(silence)
            .redirect(redirects)
            .build()
    };
    let send = |request: RequestBuilder| match variable("HF_TOKEN") {
        Some(token) => request.bearer_auth(token).send(),
        None => request.send(),
    };

    // Only the hub's own reply names the commit, and not that of the store that it redirects to.
    let head = send(client(Policy::none())?.head(url("main", CONFIG)))?.error_for_status()?;
    let commit = head.headers().get("x-repo-commit").and_then(|commit| commit.to_str().ok());
    let commit = commit.filter(|commit| commit.chars().all(|c| c.is_ascii_hexdigit()));
    let commit =
        commit.context("the hub's reply names no commit; check the name and HF_ENDPOINT")?;

    let repository = repository(name)?;
    let client = client(Policy::default())?;
    let folder = repository.join("snapshots").join(commit);
    for file in [POOLING].iter().chain(&NEEDED).filter(|file| !folder.join(file).is_file()) {
        let reply = send(client.get(url(commit, file)))?;
        if *file == POOLING && reply.status() == StatusCode::NOT_FOUND {
            continue;
        }
        let mut reply = reply.error_for_status()?;
        let size = reply.content_length();
        save(&folder.join(file), &mut reply, size, progress)?;
    }
    save(&repository.join("refs/main"), &mut commit.as_bytes(), None, &mut |_, _| {})?;
    Ok(folder)
}

/// Writes a file so that it appears whole or not at all.
fn save(
    path: &Path,
    source: &mut dyn Read,
    size: Option<u64>,
    progress: &mut dyn FnMut(u64, u64),
) -> Result<()> {
    let folder = path.parent().context("a file is in a folder")?;
    let file =
        std::fs::create_dir_all(folder).and_then(|()| tempfile::NamedTempFile::new_in(folder));
    let mut file = file.with_context(|| format!("{} cannot be written", folder.display()))?;
    let mut buffer = vec![0; 1 << 16];
    let mut done = 0;
    while let count @ 1.. = source.read(&mut buffer)? {
        file.write_all(&buffer[..count])?;
        done += count as u64;
        progress(done, size.unwrap_or(done));
    }
    ensure!(size.is_none_or(|size| size == done), "the download was cut short");
    file.as_file().sync_all()?;
    Ok(file.persist(path).map(drop)?)
}
