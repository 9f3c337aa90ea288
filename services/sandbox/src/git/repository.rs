//! Runs git on a user's repository.

use std::ffi::OsString;
use std::io::{Read, Write};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use crate::error::{Code, Result, ToolError};

/// These win over the repository's own settings.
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
    // The log will say that the commit exists.
    "core.fsync=loose-object,reference",
    "i18n.commitEncoding=UTF-8",
    "i18n.logOutputEncoding=UTF-8",
];
const MAX_COMPLAINT_BYTES: u64 = 2000;

#[derive(Clone)]
pub struct Repository {
    /// As the user wrote it.
    name: String,
    folder: PathBuf,
    variables: Vec<(&'static str, OsString)>,
}

pub struct Reply {
    pub succeeded: bool,
    pub output: Vec<u8>,
    pub complaint: String,
}

impl Repository {
    pub fn open(name: &str, project: &Path) -> Result<Self> {
        let repository =
            Self { name: name.to_owned(), folder: project.join(name), variables: Vec::new() };
        if !repository.folder.is_dir() {
            return Err(repository.fault("there is no such folder; clone it there first"));
        }
        // Git would settle for a repository further up, which may be the project's own.
        if !repository.line(&["rev-parse", "--show-prefix"])?.is_empty() {
            return Err(repository.fault("it is only a folder within one; name the top folder"));
        }
        Ok(repository)
    }

    pub fn with(mut self, variable: &'static str, value: impl Into<OsString>) -> Self {
        self.variables.push((variable, value.into()));
        self
    }

    pub fn within(self, folder: PathBuf) -> Self {
        Self { folder, ..self }
    }

    pub fn fault(&self, cause: impl std::fmt::Display) -> ToolError {
        Code::RepositoryUnavailable.because(format!("repository {:?}: {cause}", self.name))
    }

    pub fn start(&self, arguments: &[&str], complaints: Stdio) -> Result<Child> {
        let mut git = Command::new("git");
        git.env_clear().current_dir(&self.folder);
        for name in ["PATH", "HOME"] {
            git.envs(std::env::var_os(name).map(|value| (name, value)));
        }
        // With no protocol allowed, a partial clone cannot start a fetch.
        git.env("GIT_ALLOW_PROTOCOL", "").env("GIT_NO_REPLACE_OBJECTS", "1").env("LC_ALL", "C");
        git.envs(self.variables.iter().cloned());
        git.args(SETTINGS.iter().flat_map(|setting| ["-c", setting])).args(arguments);
        let child = git.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(complaints).spawn();
        child.map_err(|cause| self.fault(format!("git cannot be run ({cause}); install it")))
    }

    /// Git is stopped once it has written `max_bytes`, which counts as success.
    pub fn ask(&self, arguments: &[&str], input: &[u8], max_bytes: u64) -> Result<Reply> {
        let mut git = self.start(arguments, Stdio::piped())?;
        let pipes = (git.stdin.take(), git.stdout.take(), git.stderr.take());
        let (Some(mut stdin), Some(stdout), Some(mut stderr)) = pipes else {
            unreachable!("all three are piped")
        };
        let mut output = Vec::new();
        let mut complaint = Vec::new();
        let is_cut = std::thread::scope(|scope| {
            scope.spawn(move || stdin.write_all(input));
            scope.spawn(|| {
                stderr.by_ref().take(MAX_COMPLAINT_BYTES).read_to_end(&mut complaint)?;
                std::io::copy(&mut stderr, &mut std::io::sink())
            });
            let is_cut = stdout.take(max_bytes).read_to_end(&mut output)? as u64 == max_bytes;
            if is_cut { git.kill().map(|()| true) } else { Ok(false) }
        });
        let complaint = String::from_utf8_lossy(&complaint).trim().to_owned();
        Ok(Reply { succeeded: git.wait()?.success() || is_cut?, output, complaint })
    }

    pub fn run(&self, arguments: &[&str], input: &[u8]) -> Result<Vec<u8>> {
        let reply = self.ask(arguments, input, u64::MAX)?;
        if reply.succeeded { Ok(reply.output) } else { Err(self.fault(reply.complaint)) }
    }

    pub fn line(&self, arguments: &[&str]) -> Result<String> {
        Ok(line_of(&self.run(arguments, b"")?))
    }

    /// For a question that git answers with failure when the answer is "none".
    pub fn line_if_any(&self, arguments: &[&str]) -> Result<Option<String>> {
        let reply = self.ask(arguments, b"", u64::MAX)?;
        Ok(reply.succeeded.then(|| line_of(&reply.output)))
    }

    /// Of the git folder, or of something in it, as `rev-parse` is asked for it.
    pub fn path(&self, question: &[&str]) -> Result<PathBuf> {
        let mut answer = self.run(&[&["rev-parse"], question].concat(), b"")?;
        answer.pop();
        Ok(std::path::absolute(self.folder.join(OsString::from_vec(answer)))?)
    }

    /// The commit that a user's ref names.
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

    /// The workspace may have come from a node whose clone had more.
    pub fn require(&self, commit: &str) -> Result<()> {
        if is_id(commit) && self.line_if_any(&["cat-file", "-e", commit])?.is_some() {
            return Ok(());
        }
        Err(self.fault(format!("it lacks the workspace's commit {commit} here; fetch it")))
    }
}

pub fn line_of(output: &[u8]) -> String {
    String::from_utf8_lossy(output).trim_end_matches('\n').to_owned()
}

fn is_id(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}
