//! `belay completions`

use std::process::ExitCode;

use anyhow::Result;
use clap_complete::Shell;

use crate::application::Applications;
use crate::output;

pub fn print(shell: Shell, applications: Applications) -> Result<ExitCode> {
    // Written straight to a pipe that has been closed, it would panic.
    let mut script = Vec::new();
    clap_complete::generate(
        shell,
        &mut crate::grammar::command(applications),
        "belay",
        &mut script,
    );
    output::print(String::from_utf8(script)?.trim_end())?;
    Ok(ExitCode::SUCCESS)
}
