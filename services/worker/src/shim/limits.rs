//! Memory and CPU limits, by sampling.
//!
//! Resource limits of the kernel will not do: they cap address space, which Node.js and the JVM
//! reserve by the gigabyte, and they count each process alone.

use std::time::{Duration, Instant};

use belay_spec::units::Size;
use nix::sys::signal::Signal;
use nix::sys::time::TimeSpec;
use nix::time::ClockId;
use nix::unistd::Pid;
use procfs::process::{Process, Stat};

use super::ShimConfig;
use super::tree::{ProcessTree, signal_all};

pub(super) const TICK_MS: u16 = 40;
/// An idle agent may save up this much CPU time, so that a short call is not slowed.
const BURST_SECONDS: f64 = 0.1;

/// A tree that seems idle is sampled this often, in case a sample has missed a process.
const IDLE_SAMPLE_EVERY: Duration = Duration::from_secs(1);

/// An agent's limits, and how much of its CPU share it has used.
pub(super) struct Limits {
    memory: Option<Size>,
    cpu: Option<f64>,
    sampled_at: Instant,
    used_seconds: f64,
    credit_seconds: f64,
    /// The processes of the latest sample, in order.
    pids: Vec<i32>,
    /// The CPU time of each process that was known just before that sample.
    clocks: Vec<Option<TimeSpec>>,
}

impl Limits {
    /// Returns None if the agent has no limit.
    pub fn new(&ShimConfig { memory, cpu, .. }: &ShimConfig) -> Option<Self> {
        (memory.is_some() || cpu.is_some()).then(|| Self {
            memory,
            cpu,
            sampled_at: Instant::now(),
            used_seconds: 0.0,
            credit_seconds: BURST_SECONDS,
            pids: Vec::new(),
            clocks: Vec::new(),
        })
    }

    /// Fails if the tree is over its memory limit, and pauses it while it is over its CPU share.
    pub fn enforce(&mut self, tree: &mut ProcessTree) -> Result<(), String> {
        let elapsed = self.sampled_at.elapsed();
        if elapsed < Duration::from_millis(TICK_MS.into()) / 2 {
            return Ok(());
        }
        // A sample reads all of /proc, and a tree that has not run can neither grow nor fork.
        let clocks: Vec<_> = self.pids.iter().map(|pid| cpu_clock(*pid)).collect();
        let is_known = !clocks.is_empty() && clocks.iter().all(Option::is_some);
        let is_idle = is_known && clocks == self.clocks && self.credit_seconds >= 0.0;
        if is_idle && elapsed < IDLE_SAMPLE_EVERY {
            return Ok(());
        }
        self.clocks = clocks;
        self.sampled_at += elapsed;
        let descendants = tree.descendants();
        self.pids = descendants.iter().map(|(process, _)| process.pid).collect();
        self.pids.sort_unstable();
        if let Some(limit) = self.memory.filter(|limit| private_bytes(&descendants) > limit.bytes) {
            return Err(format!("the agent went over its memory limit of {limit}"));
        }
        if let Some(cores) = self.cpu {
            let used = cpu_seconds(&descendants).max(self.used_seconds);
            let was_paused = self.credit_seconds < 0.0;
            let balance = cores * elapsed.as_secs_f64() - (used - self.used_seconds);
            self.credit_seconds = (self.credit_seconds + balance).min(BURST_SECONDS);
            self.used_seconds = used;
            if self.credit_seconds < 0.0 {
                signal_all(&descendants, Signal::SIGSTOP);
            } else if was_paused {
                signal_all(&descendants, Signal::SIGCONT);
            }
        }
        Ok(())
    }
}

/// The exact CPU time of all a process's threads, or None if it is gone.
fn cpu_clock(pid: i32) -> Option<TimeSpec> {
    ClockId::pid_cpu_clock_id(Pid::from_raw(pid)).and_then(ClockId::now).ok()
}

/// The processes' resident memory without mapped files, which the kernel can take back.
fn private_bytes(descendants: &[(Process, Stat)]) -> u64 {
    let memories = descendants.iter().filter_map(|(process, _)| process.statm().ok());
    memories.map(|pages| pages.resident.saturating_sub(pages.shared)).sum::<u64>()
        * procfs::page_size()
}

/// The CPU time of the living processes, and of the dead ones that they or the shim have reaped.
fn cpu_seconds(descendants: &[(Process, Stat)]) -> f64 {
    let reaped = |stat: &Stat| (stat.cutime + stat.cstime) as u64;
    let adopted = Process::myself().and_then(|shim| shim.stat()).map_or(0, |stat| reaped(&stat));
    let ticks: u64 =
        descendants.iter().map(|(_, stat)| stat.utime + stat.stime + reaped(stat)).sum();
    (ticks + adopted) as f64 / procfs::ticks_per_second() as f64
}
