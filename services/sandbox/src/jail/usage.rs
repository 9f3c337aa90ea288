//! What a jail's processes use together, read from its own /proc.
//!
//! Resource limits of the kernel will not do for memory and CPU time: they count each process
//! alone, and cap address space, which Node.js and the JVM reserve by the gigabyte.

use std::collections::HashMap;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::PathBuf;

use procfs::FromRead;
use procfs::process::{Stat, StatFlags};

const INIT: i32 = 1;

pub struct Meter {
    proc: PathBuf,
    /// Each process's own CPU ticks at the last sample, by its id and start time.
    ticks: HashMap<(i32, u64), u64>,
    /// The ticks of the sampled processes that have since exited.
    exited_ticks: u64,
}

pub struct Usage {
    pub is_over_memory: bool,
    pub cpu_ms: u64,
    /// The number of processes and threads.
    pub tasks: u64,
}

impl Meter {
    pub fn new(proc: &OwnedFd) -> Self {
        let proc = format!("/proc/self/fd/{}", proc.as_raw_fd()).into();
        Self { proc, ticks: HashMap::new(), exited_ticks: 0 }
    }

    pub fn sample(&mut self, max_memory_bytes: u64) -> io::Result<Usage> {
        let mut all = Vec::new();
        for entry in fs::read_dir(&self.proc)? {
            let entry = entry?;
            if entry.file_name().as_encoded_bytes().iter().all(u8::is_ascii_digit) {
                // It fails for a process that has just been reaped.
                all.extend(Stat::from_file(entry.path().join("stat")).ok());
            }
        }
        let reaped: u64 = all.iter().map(|stat| (stat.cutime + stat.cstime) as u64).sum();
        all.retain(|stat| stat.pid != INIT);

        let ticks = all.iter().map(|it| ((it.pid, it.starttime), it.utime + it.stime)).collect();
        let before = std::mem::replace(&mut self.ticks, ticks);
        let gone = before.iter().filter(|(process, _)| !self.ticks.contains_key(process));
        self.exited_ticks += gone.map(|(_, ticks)| ticks).sum::<u64>();
        // The kernel forgets a child whose parent ignores SIGCHLD, and samples miss a brief one.
        let ticks = self.ticks.values().sum::<u64>() + reaped.max(self.exited_ticks);

        Ok(Usage {
            is_over_memory: self.is_over(&all, max_memory_bytes),
            cpu_ms: ticks * 1000 / procfs::ticks_per_second(),
            tasks: all.iter().map(|stat| stat.num_threads.max(1) as u64).sum(),
        })
    }

    fn is_over(&self, all: &[Stat], max_bytes: u64) -> bool {
        // This counts shared pages many times, but is cheap. A process whose first thread has
        // ended shows none.
        let at_most = all.iter().map(|stat| stat.rss).sum::<u64>() * procfs::page_size();
        if at_most <= max_bytes && !all.iter().any(|stat| stat.rss == 0 && stat.num_threads > 1) {
            return false;
        }
        // Between vfork and exec, a child shows its parent's memory as its own.
        let is_vfork_child = |child: &&Stat| {
            child.flags & StatFlags::PF_FORKNOEXEC.bits() != 0
                && all
                    .iter()
                    .any(|it| (it.pid, it.rss, it.vsize) == (child.ppid, child.rss, child.vsize))
        };
        let vfork_child = all.iter().find(is_vfork_child).map(|vfork_child| vfork_child.pid);
        let counted = all.iter().filter(|stat| Some(stat.pid) != vfork_child);
        counted.map(|stat| self.pss_bytes(stat)).sum::<u64>() > max_bytes
    }

    /// Returns a process's proportional share of memory, not counting mapped files.
    fn pss_bytes(&self, stat: &Stat) -> u64 {
        let threads = fs::read_dir(self.proc.join(format!("{}/task", stat.pid)));
        for thread in threads.into_iter().flatten().flatten() {
            match fs::read_to_string(thread.path().join("smaps_rollup")) {
                Ok(text) if !text.is_empty() => return text.lines().filter_map(bytes_in).sum(),
                Err(cause) if cause.kind() == ErrorKind::PermissionDenied => break,
                // A kernel may have been built without the file.
                Err(cause) if cause.kind() == ErrorKind::NotFound && thread.path().exists() => {
                    break;
                }
                _ended => {}
            }
        }
        let now = Stat::from_file(self.proc.join(format!("{}/stat", stat.pid)));
        now.map_or(0, |stat| stat.rss * procfs::page_size())
    }
}

fn bytes_in(line: &str) -> Option<u64> {
    let (name, amount) = line.strip_suffix(" kB")?.split_once(':')?;
    let kilobytes: u64 = amount.trim().parse().ok()?;
    matches!(name, "Pss_Anon" | "Pss_Shmem" | "SwapPss").then_some(kilobytes << 10)
}
