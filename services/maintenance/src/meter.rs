//! Shows the progress of a long command.

use std::time::{Duration, Instant};

use anyhow::Result;
use belay_cli::output;
use belay_triage::Progress;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// The pause between lines of progress, where standard error is no terminal.
const QUIET_FOR: Duration = Duration::from_secs(15);

/// Shows progress as a bar on a terminal, and as a line now and then elsewhere.
pub struct ProgressMeter {
    bar: ProgressBar,
    spoke_at: Instant,
}

impl ProgressMeter {
    pub fn new() -> Result<Self> {
        let look = ProgressStyle::with_template("{msg} {wide_bar} {percent}%, {eta} left")?;
        let bar = ProgressBar::new(0).with_style(look).with_finish(ProgressFinish::AndClear);
        Ok(Self { bar, spoke_at: Instant::now() })
    }
}

impl Progress for ProgressMeter {
    fn warn(&mut self, warning: String) {
        self.bar.suspend(|| output::note(warning));
    }

    fn step(&mut self, stage: &'static str, done: u64, all: u64) {
        if self.bar.message() != stage {
            self.bar.set_message(stage);
            self.bar.reset();
        }
        self.bar.set_length(all);
        self.bar.set_position(done);
        if self.bar.is_hidden() && self.spoke_at.elapsed() > QUIET_FOR {
            output::note(format_args!("{stage}: {done} of {all}"));
            self.spoke_at = Instant::now();
        }
    }
}
