//! Runs a command's asynchronous work, and stops it on a signal.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

/// The exit status of a wrong call, an invalid project or a refused command.
pub(crate) const REFUSED: u8 = 2;
/// The exit status after Ctrl-C.
pub(crate) const INTERRUPTED: u8 = 130;
/// The store keeps each of its files open, and the usual limit of 1,024 would end at 16 GB.
const OPEN_FILES: u64 = 65_536;

/// Does the work on a runtime of its own.
pub fn block_on(work: impl Future<Output = Result<ExitCode>>) -> Result<ExitCode> {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, soft.max(OPEN_FILES.min(hard)), hard)?;
    let runtime = tokio::runtime::Runtime::new()?;
    let outcome = runtime.block_on(work);
    // A read of standard input cannot be cancelled, and must not keep the process alive.
    runtime.shutdown_timeout(Duration::from_secs(1));
    outcome
}

/// Waits for Ctrl-C or SIGTERM. It listens from the moment that it is called.
pub fn stop_signal() -> Result<impl Future<Output = ()>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
    })
}

/// Waits for an orderly stop, but not beyond a second Ctrl-C.
pub(crate) async fn unless_stopped_again(stopping: impl Future<Output = ()>) -> Result<()> {
    tokio::select! { () = stopping => {}, () = stop_signal()? => {} }
    Ok(())
}
