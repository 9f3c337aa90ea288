//! Finds what the `python3` on Belay's PATH really is: it may be a shim, or in a virtual environment.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use serde::Deserialize;

const SCRIPT: &str = "import json, sys, sysconfig
print(json.dumps({
    'executable': sys.executable,
    'installations': [sys.base_prefix, sys.base_exec_prefix],
    'environment': [sys.prefix + '/pyvenv.cfg', *map(sysconfig.get_path, ['scripts', 'purelib', 'platlib'])],
}))";
/// Only these parts of an installation are mounted, since its prefix may be ~/.local.
const PARTS: [&str; 7] =
    ["bin", "include", "lib", "lib64", "share/zoneinfo", "ssl/cert.pem", "ssl/openssl.cnf"];

#[derive(Deserialize)]
pub struct Python {
    pub executable: String,
    installations: Vec<PathBuf>,
    /// The parts of a virtual environment, whose own folder may be the project's.
    environment: Vec<PathBuf>,
}

impl Python {
    /// Queries python3 outside the sandbox, and caches the first answer.
    pub fn on_path(project: &Path) -> Result<&'static Self, String> {
        static FOUND: OnceLock<Python> = OnceLock::new();
        if let Some(python) = FOUND.get() {
            return Ok(python);
        }
        let python = Self::query(project).map_err(|cause| {
            format!("python3 cannot be run ({cause}); install it, or put it on Belay's PATH")
        })?;
        Ok(FOUND.get_or_init(|| python))
    }

    fn query(project: &Path) -> Result<Self, String> {
        let mut python = Command::new("python3");
        // `-I` keeps a json.py in the project from being imported.
        python.args(["-I", "-c", SCRIPT]).current_dir(project).stdin(Stdio::null());
        let output = python.output().map_err(|cause| cause.to_string())?;
        let stdout = String::from_utf8_lossy(&output.stdout);
        serde_json::from_str(stdout.lines().last().unwrap_or_default())
            .map_err(|_| String::from_utf8_lossy(&output.stderr).trim().to_owned())
    }

    pub fn required_paths(&self) -> impl Iterator<Item = PathBuf> {
        let parts = self.installations.iter().flat_map(|top| PARTS.map(|part| top.join(part)));
        parts.chain(self.environment.clone()).chain([PathBuf::from(&self.executable)])
    }
}
