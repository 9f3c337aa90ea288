//! Rate limits, and the pauses that a server asks for.
//!
//! They are kept in a locked file, since several of a worker's processes may call one model. A file
//! that cannot be read counts as empty: the server's own limit still stands behind this one.

use std::fs::File;
use std::io::{self, Seek};
use std::path::PathBuf;
use std::time::Duration;

use belay_spec::Model;
use serde::{Deserialize, Serialize};

const MINUTE_MS: f64 = 60_000.0;
/// No request moves a time further ahead than this, so one beyond it means the clock went back.
const FURTHEST_MS: f64 = 60.0 * MINUTE_MS;

pub(super) struct RateLimiter {
    file: PathBuf,
    ms_per_request: f64,
    ms_per_token: f64,
    /// Only the first caller in this queue looks at the file.
    queue: tokio::sync::Mutex<()>,
}

/// No request may start before any of these times, which are in milliseconds since the epoch.
#[derive(Default, Serialize, Deserialize)]
struct NotBefore {
    by_requests: f64,
    by_tokens: f64,
    by_server: f64,
}

impl RateLimiter {
    pub fn new(file: PathBuf, model: &Model) -> Self {
        let spacing = |limit: Option<_>| limit.map_or(0.0, |n| MINUTE_MS / f64::from(u32::from(n)));
        let ms_per_request = spacing(model.requests_per_minute);
        let ms_per_token = spacing(model.tokens_per_minute);
        Self { file, ms_per_request, ms_per_token, queue: Default::default() }
    }

    pub fn is_paused(&self) -> bool {
        self.update(|times, now_ms| times.by_server > now_ms)
    }

    pub fn pause(&self, pause: Duration) {
        let pause_ms = pause.as_secs_f64() * 1000.0;
        self.update(|times, now_ms| times.by_server = times.by_server.max(now_ms + pause_ms));
    }

    /// Waits until a request may start. Nothing is reserved ahead, so a call that is dropped while
    /// it waits delays no other.
    pub async fn acquire(&self, tokens: u64) {
        let _first = self.queue.lock().await;
        while let Some(wait_ms) =
            self.update(|times, now_ms| self.try_acquire(times, now_ms, tokens))
        {
            tokio::time::sleep(Duration::from_millis(wait_ms.ceil() as u64)).await;
        }
    }

    /// Gives the time to wait, or None if the request may start now.
    fn try_acquire(&self, times: &mut NotBefore, now_ms: f64, tokens: u64) -> Option<f64> {
        let start_ms = times.by_requests.max(times.by_tokens).max(times.by_server);
        if start_ms > now_ms && start_ms <= now_ms + FURTHEST_MS {
            return Some(start_ms - now_ms);
        }
        *times = NotBefore {
            by_requests: now_ms + self.ms_per_request,
            by_tokens: now_ms + (tokens as f64 * self.ms_per_token).min(FURTHEST_MS / 2.0),
            by_server: 0.0,
        };
        None
    }

    /// Accounts for the tokens that a call took beyond its estimate.
    pub fn correct(&self, tokens: i64) {
        if self.ms_per_token > 0.0 {
            self.update(|times, _| times.by_tokens += tokens as f64 * self.ms_per_token);
        }
    }

    fn update<T>(&self, change: impl FnOnce(&mut NotBefore, f64) -> T) -> T {
        let mut file =
            self.lock().inspect_err(|cause| eprintln!("{}: {cause}", self.file.display())).ok();
        let read =
            file.as_ref().and_then(|file| serde_json::from_reader(io::BufReader::new(file)).ok());
        let mut times = read.unwrap_or_default();
        let outcome = change(&mut times, jiff::Timestamp::now().as_millisecond() as f64);
        if let Some(file) = &mut file {
            let text = serde_json::json!(times).to_string();
            let _ =
                file.rewind().and(file.set_len(0)).and(io::Write::write_all(file, text.as_bytes()));
        }
        outcome
    }

    fn lock(&self) -> io::Result<File> {
        self.file.parent().map_or(Ok(()), std::fs::create_dir_all)?;
        let file =
            File::options().read(true).write(true).create(true).truncate(false).open(&self.file)?;
        file.lock().map(|()| file)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_are_spaced_by_whichever_limit_is_tighter() {
        let limiter = RateLimiter {
            file: PathBuf::new(),
            ms_per_request: 1000.0,
            ms_per_token: 10.0,
            queue: Default::default(),
        };
        let mut times = NotBefore::default();
        let mut turn = |now_ms, tokens| limiter.try_acquire(&mut times, now_ms, tokens);
        assert_eq!([turn(1e7, 5), turn(1e7 + 400.0, 5)], [None, Some(600.0)]);
        assert_eq!([turn(1e7 + 1000.0, 500), turn(1e7 + 2000.0, 5)], [None, Some(4000.0)]);
        assert_eq!(turn(0.0, 5), None, "the clock was set back");
    }

    #[test]
    fn a_pause_is_seen_by_another_process() {
        let folder = tempfile::tempdir().unwrap();
        let limiter = || RateLimiter {
            file: folder.path().join("m.pace"),
            ms_per_request: 0.0,
            ms_per_token: 0.0,
            queue: Default::default(),
        };
        assert!(!limiter().is_paused());
        limiter().pause(Duration::from_secs(500));
        assert!(limiter().is_paused());
    }
}
