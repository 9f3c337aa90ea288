//! Runs a jail's command to its end, within its limits.

use std::collections::BTreeSet;
use std::io::{PipeReader, Read};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::Signal;
use nix::sys::statvfs::fstatvfs;
use serde::Serialize;

use super::capture::Capture;
use super::channel::Report;
use super::relay::Relay;
use super::usage::Meter;
use super::{Jail, Plan, receive_report};
use crate::error::Result;
use crate::short_list::ShortList;

const TICK_MS: u8 = 20;
const KILLED: i32 = 128 + Signal::SIGKILL as i32;

/// A limit that a command can reach. If it reaches several, the first in this order is reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Limit {
    Memory,
    CpuTime,
    WallTime,
    Processes,
    FileSize,
    Disk,
    Workspace,
    Output,
}

pub struct Exit {
    pub exit_code: i32,
    pub stdout: String,
    pub stderr: String,
    pub reached: BTreeSet<Limit>,
    /// Allowed endpoints that did not answer, each with the cause.
    pub unreached: ShortList,
}

struct Stream<'a> {
    /// This is `None` once the pipe has closed.
    pipe: Option<&'a PipeReader>,
    capture: Capture,
}

impl Jail {
    /// Returns once no process of the jail is left.
    pub fn run(&mut self, plan: &Plan) -> Result<Exit> {
        let settings = &plan.settings;
        let capture = || Capture::new(settings.output.bytes as usize);
        let mut streams =
            self.outputs.each_ref().map(|pipe| Stream { pipe: Some(pipe), capture: capture() });
        let mut meter = Meter::new(&self.proc);
        let mut relay = Relay::default();
        let forwards =
            self.listeners.iter().zip(plan.forwards.iter().map(|forward| &forward.outside));
        self.listeners.iter().try_for_each(|listener| listener.set_nonblocking(true))?;

        self.channel.send(&(), &[])?;
        let began = Instant::now();
        let mut reached = BTreeSet::new();
        let mut next_sample = began;
        let (exit_code, started) = loop {
            let [has_report, has_out, has_err] = self.wait(&streams, relay.has_room())?;
            for (stream, _) in streams.iter_mut().zip([has_out, has_err]).filter(|it| it.1) {
                stream.read()?;
            }
            forwards.clone().try_for_each(|(listener, to)| relay.accept(listener, to))?;
            let ended = match has_report.then(|| receive_report(&self.channel)).transpose()? {
                Some((Report::Ended { exit_code, started }, _)) => Some((exit_code, started)),
                _ if Instant::now() < next_sample => continue,
                _ => None,
            };

            let usage = meter.sample(settings.memory.bytes)?;
            next_sample = Instant::now() + Duration::from_millis(TICK_MS.into());
            let disk = fstatvfs(&self.workspace)?;
            let tasks = usage.tasks + u64::from(ended.is_some());
            let mut note = |limit, is_reached: bool| is_reached.then(|| reached.insert(limit));
            note(Limit::Processes, tasks >= settings.processes.get().into());
            note(Limit::Disk, disk.blocks_free() == 0 || disk.files_free() == 0);
            if let Some(ended) = ended {
                break ended;
            }
            let is_late = began.elapsed().as_millis() >= settings.wall_time.ms as u128;
            let fatal = note(Limit::Memory, usage.is_over_memory)
                .or(note(Limit::CpuTime, usage.cpu_ms >= settings.cpu_time.ms as u64))
                .or(note(Limit::WallTime, is_late));
            if fatal.is_some() {
                break (KILLED, 0);
            }
        };

        self.launcher.end();
        forwards.clone().try_for_each(|(listener, to)| relay.accept(listener, to))?;
        for stream in &mut streams {
            while stream.pipe.is_some() {
                stream.read()?;
            }
            reached.extend(stream.capture.is_cut().then_some(Limit::Output));
        }
        let [stdout, stderr] = streams.map(|stream| stream.capture.into_text());
        let could_have_run_out = started >= settings.processes.get().into();
        reached.extend(
            limits_in_stderr(exit_code, &stderr)
                .filter(|it| *it != Limit::Processes || could_have_run_out),
        );
        Ok(Exit { exit_code, stdout, stderr, reached, unreached: relay.finish() })
    }

    /// Waits for one tick at most, and returns whether the channel and each stream can be read.
    fn wait(&self, streams: &[Stream; 2], can_accept: bool) -> Result<[bool; 3]> {
        let [out, err] = streams.each_ref().map(|stream| stream.pipe.map(AsFd::as_fd));
        let asked = [Some(self.channel.as_fd()), out, err];
        let forwards = self.listeners.iter().filter(|_| can_accept).map(AsFd::as_fd);
        let all = asked.into_iter().flatten().chain(forwards);
        let mut all: Vec<_> = all.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        poll(&mut all, TICK_MS)?;
        let mut answers = all.iter().map(|fd| fd.any() == Some(true));
        Ok(asked.map(|fd| fd.is_some() && answers.next() == Some(true)))
    }
}

impl Stream<'_> {
    fn read(&mut self) -> Result<()> {
        let mut bytes = [0; 64 << 10];
        match self.pipe.map_or(Ok(0), |mut pipe| pipe.read(&mut bytes))? {
            0 => self.pipe = None,
            count => self.capture.add(&bytes[..count]),
        }
        Ok(())
    }
}

/// The kernel enforces these limits and tells only the command, so they are found in its messages.
fn limits_in_stderr(exit_code: i32, stderr: &str) -> impl Iterator<Item = Limit> {
    let messages = [
        (Limit::Processes, "Resource temporarily unavailable"),
        (Limit::Processes, "Cannot fork"),
        (Limit::Processes, "can't start new thread"),
        (Limit::FileSize, "File too large"),
        (Limit::FileSize, "File size limit exceeded"),
        (Limit::Disk, "No space left on device"),
    ];
    let made = messages.into_iter().filter(move |it| exit_code != 0 && stderr.contains(it.1));
    made.map(|it| it.0)
        .chain((exit_code == 128 + Signal::SIGXFSZ as i32).then_some(Limit::FileSize))
}
