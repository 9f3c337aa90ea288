//! Runs git on a user's repository.

use std::ffi::OsString;
use std::io::{Read, Write};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use crate::error::{Code, Result, ToolError};

/// These override the repository's own configuration.
const SETTINGS: [&str; 12] = [
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "core.attributesFile=/dev/null",
    "core.splitIndex=false",
    "core.sparseCheckout=false",
    "core.ignoreCase=false",
    "core.protectNTFS=true",
    "core.protectHFS=true",
    "core.quotePath=false",
    // The commit must be durable before the event log says that it exists.
    "core.fsync=loose-object,reference",
    "i18n.commitEncoding=UTF-8",
    "i18n.logOutputEncoding=UTF-8",
];
const MAX_STDERR_BYTES: u64 = 2000;

#[derive(Clone)]
pub struct Repository {
    /// The repository's path as the user wrote it.
    name: String,
    folder: PathBuf,
    variables: Vec<(&'static str, OsString)>,
}

pub struct GitOutput {
    pub succeeded: bool,
    pub output: Vec<u8>,
    pub stderr: String,
}

impl Repository {
    pub fn open(name: &str, project: &Path) -> Result<Self> {
        let repository =
            Self { name: name.to_owned(), folder: project.join(name), variables: Vec::new() };
        if !repository.folder.is_dir() {
            return Err(repository.error("there is no such folder; clone it there first"));
        }
        // Git would otherwise use a repository further up, which may be the project's own.
        if !repository.line(&["rev-parse", "--show-prefix"])?.is_empty() {
            return Err(repository.error("it is only a folder within one; name the top folder"));
        }
        Ok(repository)
    }

    pub fn with_env(mut self, variable: &'static str, value: impl Into<OsString>) -> Self {
        self.variables.push((variable, value.into()));
        self
    }

    pub fn in_folder(self, folder: PathBuf) -> Self {
        Self { folder, ..self }
    }

    pub fn error(&self, cause: impl std::fmt::Display) -> ToolError {
        Code::RepositoryUnavailable.because(format!("repository {:?}: {cause}", self.name))
    }

    pub fn start(&self, arguments: &[&str], stderr_mode: Stdio) -> Result<Child> {
        let mut git = Command::new("git");
        git.env_clear().current_dir(&self.folder);
        for name in ["PATH", "HOME"] {
            git.envs(std::env::var_os(name).map(|value| (name, value)));
        }
        // With no protocol allowed, a partial clone cannot start a fetch.
        git.env("GIT_ALLOW_PROTOCOL", "").env("GIT_NO_REPLACE_OBJECTS", "1").env("LC_ALL", "C");
        git.envs(self.variables.iter().cloned());
        git.args(SETTINGS.iter().flat_map(|setting| ["-c", setting])).args(arguments);
        let child = git.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(stderr_mode).spawn();
        child.map_err(|cause| self.error(format!("git cannot be run ({cause}); install it")))
    }

    /// Runs git, and stops it once it has written `max_bytes`, which counts as success.
    pub fn try_run(&self, arguments: &[&str], input: &[u8], max_bytes: u64) -> Result<GitOutput> {
        let mut git = self.start(arguments, Stdio::piped())?;
        let pipes = (git.stdin.take(), git.stdout.take(), git.stderr.take());
        let (Some(mut stdin), Some(stdout), Some(mut stderr)) = pipes else {
            unreachable!("all three are piped")
        };
        let mut output = Vec::new();
        let mut message = Vec::new();
        let is_cut = std::thread::scope(|scope| {
            scope.spawn(move || stdin.write_all(input));
            scope.spawn(|| {
                stderr.by_ref().take(MAX_STDERR_BYTES).read_to_end(&mut message)?;
                std::io::copy(&mut stderr, &mut std::io::sink())
            });
            let is_cut = stdout.take(max_bytes).read_to_end(&mut output)? as u64 == max_bytes;
            if is_cut { git.kill().map(|()| true) } else { Ok(false) }
        });
        let message = String::from_utf8_lossy(&message).trim().to_owned();
        Ok(GitOutput { succeeded: git.wait()?.success() || is_cut?, output, stderr: message })
    }

    pub fn run(&self, arguments: &[&str], input: &[u8]) -> Result<Vec<u8>> {
        let reply = self.try_run(arguments, input, u64::MAX)?;
        if reply.succeeded { Ok(reply.output) } else { Err(self.error(reply.stderr)) }
    }

    pub fn line(&self, arguments: &[&str]) -> Result<String> {
        Ok(line_of(&self.run(arguments, b"")?))
    }

    /// Runs a git command that exits with a failure when it finds nothing.
    pub fn line_if_any(&self, arguments: &[&str]) -> Result<Option<String>> {
        let reply = self.try_run(arguments, b"", u64::MAX)?;
        Ok(reply.succeeded.then(|| line_of(&reply.output)))
    }

    /// Returns the absolute path that `git rev-parse` gives for these arguments.
    pub fn path(&self, question: &[&str]) -> Result<PathBuf> {
        let mut answer = self.run(&[&["rev-parse"], question].concat(), b"")?;
        answer.pop();
        Ok(std::path::absolute(self.folder.join(OsString::from_vec(answer)))?)
    }

    /// Returns the commit that a user's ref names.
    pub fn resolve(&self, name: &str) -> Result<Option<String>> {
        let id_of = |name: &str| {
            let id = self.line_if_any(&["rev-parse", "--verify", "--quiet", name]);
            id.map(|id| id.filter(|id| is_id(id)))
        };
        if name.starts_with('-') || name.contains('\0') || name.len() > 1000 {
            return Ok(None);
        }
        id_of(name)?.map_or(Ok(None), |id| id_of(&format!("{id}^{{commit}}")))
    }

    pub fn unknown_ref(&self, name: &str) -> ToolError {
        Code::UnknownRef.because(format!(
            "repository {:?} has no commit {name:?}; fetch it, or name another, such as origin/main",
            self.name
        ))
    }

    /// Fails if the commit is missing, as when the workspace came from a node with a newer clone.
    pub fn require(&self, commit: &str) -> Result<()> {
        if is_id(commit) && self.line_if_any(&["cat-file", "-e", commit])?.is_some() {
            return Ok(());
        }
        Err(self.error(format!("it lacks the workspace's commit {commit} here; fetch it")))
    }
}

pub fn line_of(output: &[u8]) -> String {
    String::from_utf8_lossy(output).trim_end_matches('\n').to_owned()
}

fn is_id(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}
