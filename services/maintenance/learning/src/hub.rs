//! Fetches a model with `hf-hub`, into the cache that all Hugging Face clients share.
//!
//! Its asynchronous client is used, since the blocking one ignores the system's certificate
//! authorities and cannot be given a timeout.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use hf_hub::Cache;
use hf_hub::api::tokio::{ApiBuilder, ApiError, ApiRepo, Progress};
use hf_hub_reqwest::StatusCode;
use tokio::sync::watch;

use crate::embedder::{CONFIG, POOLING, TOKENIZER, WEIGHTS};

const NEEDED: [&str; 3] = [CONFIG, TOKENIZER, WEIGHTS];
const DEFAULT_TIMEOUT_SECONDS: u64 = 10;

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

/// Finds the cache as the Python client does. `hf-hub` itself knows only `HF_HOME`.
fn cache() -> Result<Cache> {
    let under = |name, rest| variable(name).map(|folder| Path::new(&folder).join(rest));
    let folder = under("HF_HUB_CACHE", "")
        .or_else(|| under("HF_HOME", "hub"))
        .or_else(|| under("XDG_CACHE_HOME", "huggingface/hub"))
        .or_else(|| under("HOME", ".cache/huggingface/hub"));
    folder.map(Cache::new).context("there is no folder to keep models in; set HF_HOME")
}

/// Returns the model's folder, if it is in the cache. This never uses the network.
pub fn cached(name: &str) -> Option<PathBuf> {
    let model = cache().ok()?.model(name.to_owned());
    let files: Option<Vec<_>> = NEEDED.iter().map(|file| model.get(file)).collect();
    Some(files?.first()?.parent()?.to_owned())
}

/// Downloads the model, and returns its folder. `progress` gets the current file's bytes so far, and in all.
pub fn download(name: &str, progress: &mut dyn FnMut(u64, u64)) -> Result<PathBuf> {
    let is_on = |value: String| ["1", "on", "yes", "true"].contains(&value.to_lowercase().as_str());
    ensure!(
        !variable("HF_HUB_OFFLINE").is_some_and(is_on),
        "it is not in the cache, and HF_HUB_OFFLINE is set"
    );
    let cache = cache()?;
    let mut builder = ApiBuilder::from_cache(cache.clone()).with_token(variable("HF_TOKEN"));
    if let Some(endpoint) = variable("HF_ENDPOINT") {
        builder = builder.with_endpoint(endpoint.trim_end_matches('/').to_owned());
    }
    let model = builder.build()?.model(name.to_owned());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    // The optional file comes first, so that a model which counts as cached is complete.
    for file in [POOLING].into_iter().chain(NEEDED) {
        while cache.model(name.to_owned()).get(file).is_none() {
            match runtime.block_on(fetch(&model, file, progress))? {
                Ok(()) => break,
                // Another process is downloading it, and `hf-hub` has waited a few seconds for that.
                Err(ApiError::LockAcquisition(_)) => {}
                Err(ApiError::RequestError(error))
                    if file == POOLING && error.status() == Some(StatusCode::NOT_FOUND) =>
                {
                    break;
                }
                Err(ApiError::RequestError(error)) => {
                    bail!("{:#}; check the name and HF_ENDPOINT", anyhow!(error))
                }
                Err(error) => bail!("{file}, for {}: {error}", cache.path().display()),
            }
        }
    }
    cached(name).context("the model changed on the hub during the download; try again")
}

/// Downloads one file. The outer error says that the hub has gone silent.
async fn fetch(
    model: &ApiRepo,
    file: &str,
    progress: &mut dyn FnMut(u64, u64),
) -> Result<Result<(), ApiError>> {
    let seconds = variable("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|seconds| seconds.parse().ok());
    let seconds = seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS);
    let (sender, mut bytes) = watch::channel((0, 0));
    let mut download = std::pin::pin!(model.download_with_progress(file, ByteCount(sender)));
    loop {
        tokio::select! {
            outcome = &mut download => return Ok(outcome.map(drop)),
            Ok(()) = bytes.changed() => {
                let (done, all) = *bytes.borrow();
                progress(done, all);
            }
            () = tokio::time::sleep(Duration::from_secs(seconds)) => {
                bail!("the hub has sent nothing for {seconds} s; check HF_ENDPOINT, or raise HF_HUB_DOWNLOAD_TIMEOUT")
            }
        }
    }
}

/// Publishes how many of a file's bytes have come, and how many it has.
#[derive(Clone)]
struct ByteCount(watch::Sender<(u64, u64)>);

impl Progress for ByteCount {
    async fn init(&mut self, size: usize, _: &str) {
        self.0.send_replace((0, size as u64));
    }

    async fn update(&mut self, size: usize) {
        self.0.send_modify(|(done, _)| *done += size as u64);
    }

    async fn finish(&mut self) {}
}
