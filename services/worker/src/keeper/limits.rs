//! Memory and CPU limits, by sampling.
//!
//! Resource limits of the kernel will not do: they cap address space, which Node.js and the JVM
//! reserve by the gigabyte, and they count each process alone.

use std::time::{Duration, Instant};

use belay_spec::units::Size;
use nix::sys::signal::Signal;
use procfs::process::{Process, Stat};

use super::Brief;
use super::tree::{Tree, signal_all};

pub(super) const TICK_MS: u16 = 40;
/// CPU time that an idle agent may save up, so that a short call is not slowed.
const BURST_SECONDS: f64 = 0.1;

pub(super) struct Limits {
    memory: Option<Size>,
    cpu: Option<f64>,
    sampled_at: Instant,
    used_seconds: f64,
    credit_seconds: f64,
}

impl Limits {
    pub fn new(&Brief { memory, cpu, .. }: &Brief) -> Option<Self> {
        let sampled_at = Instant::now();
        let credit_seconds = BURST_SECONDS;
        let limits = Self { memory, cpu, sampled_at, used_seconds: 0.0, credit_seconds };
        (memory.is_some() || cpu.is_some()).then_some(limits)
    }

    /// Fails if the tree is over its memory limit, and pauses it while it is over its CPU share.
    pub fn enforce(&mut self, tree: &mut Tree) -> Result<(), String> {
        let elapsed = self.sampled_at.elapsed();
        if elapsed < Duration::from_millis(TICK_MS.into()) / 2 {
            return Ok(());
        }
        self.sampled_at += elapsed;
        let members = tree.members();
        if let Some(limit) = self.memory.filter(|limit| private_bytes(&members) > limit.bytes) {
            return Err(format!("the agent went over its memory limit of {limit}"));
        }
        if let Some(cores) = self.cpu {
            let used = cpu_seconds(&members).max(self.used_seconds);
            let was_paused = self.credit_seconds < 0.0;
            let balance = cores * elapsed.as_secs_f64() - (used - self.used_seconds);
            self.credit_seconds = (self.credit_seconds + balance).min(BURST_SECONDS);
            self.used_seconds = used;
            if self.credit_seconds < 0.0 {
                signal_all(&members, Signal::SIGSTOP);
            } else if was_paused {
                signal_all(&members, Signal::SIGCONT);
            }
        }
        Ok(())
    }
}

/// Resident memory, less mapped files, which the kernel can take back.
fn private_bytes(members: &[(Process, Stat)]) -> u64 {
    let memories = members.iter().filter_map(|(process, _)| process.statm().ok());
    memories.map(|pages| pages.resident.saturating_sub(pages.shared)).sum::<u64>()
        * procfs::page_size()
}

/// Of the living processes, and of the dead ones that they or the keeper have reaped.
fn cpu_seconds(members: &[(Process, Stat)]) -> f64 {
    let reaped = |stat: &Stat| (stat.cutime + stat.cstime) as u64;
    let adopted =
        Process::myself().and_then(|keeper| keeper.stat()).map_or(0, |stat| reaped(&stat));
    let ticks: u64 = members.iter().map(|(_, stat)| stat.utime + stat.stime + reaped(stat)).sum();
    (ticks + adopted) as f64 / procfs::ticks_per_second() as f64
}
