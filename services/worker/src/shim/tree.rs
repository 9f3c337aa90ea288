//! Finds and kills the descendants of this process.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;
use procfs::process::{Process, Stat};

/// The tree of processes below the shim.
#[derive(Default)]
pub(super) struct ProcessTree {
    /// A process outside the tree never enters it, so each is looked at only once.
    outsiders: HashSet<i32>,
}

impl ProcessTree {
    /// Not every kernel lists a process's children, so this goes by each process's parent.
    pub fn descendants(&mut self) -> Vec<(Process, Stat)> {
        let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
        let pids: HashSet<i32> =
            entries.filter_map(|e| e.file_name().to_str()?.parse().ok()).collect();
        self.outsiders.retain(|pid| pids.contains(pid));
        let me = std::process::id() as i32;
        self.outsiders.insert(me);
        let unsorted: HashMap<i32, (Process, Stat)> = (pids.difference(&self.outsiders))
            .filter_map(|pid| {
                let process = Process::new(*pid).ok()?;
                let stat = process.stat().ok()?;
                Some((*pid, (process, stat)))
            })
            .collect();

        let mut descendants = HashSet::new();
        for pid in unsorted.keys() {
            let parents = std::iter::successors(Some(*pid), |pid| Some(unsorted.get(pid)?.1.ppid));
            match parents.take(unsorted.len() + 1).last() {
                Some(top) if top == me => {
                    descendants.insert(*pid);
                }
                Some(top) if top == 0 || self.outsiders.contains(&top) => {
                    self.outsiders.insert(*pid);
                }
                // Its parent has just exited. The next look will show who adopted it.
                _ => {}
            }
        }
        unsorted.into_values().filter(|(process, _)| descendants.contains(&process.pid)).collect()
    }

    /// Kills every descendant, and returns once none is left.
    pub fn kill(&mut self) {
        loop {
            match waitpid(None, Some(WaitPidFlag::WNOHANG)) {
                Err(Errno::ECHILD) => return,
                Ok(nix::sys::wait::WaitStatus::StillAlive) => {
                    signal_all(&self.descendants(), Signal::SIGKILL);
                    std::thread::sleep(Duration::from_millis(1));
                }
                _ => {}
            }
        }
    }
}

pub(super) fn signal_all(descendants: &[(Process, Stat)], signal: Signal) {
    for (process, _) in descendants {
        let _ = kill(Pid::from_raw(process.pid), signal);
    }
}
