//! Whether the branches and tags that a run read still give the commits that it got.

use std::collections::HashMap;
use std::path::Path;

use belay_core::{Event, Fact, Work};
use belay_spec::Plan;
use indexmap::IndexMap;
use serde_json::Value;

/// What a call of `git_open` or `git_diff` asked of a repository.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Lookup {
    repository: String,
    name: String,
    /// For `git_diff`, the workspace's commit, whose merge base with the ref it asks for.
    merged_with: Option<String>,
}

/// How the refs that a run read compare with the repository now.
pub(super) enum Refs {
    Unchanged,
    /// The ref with this name has moved.
    Moved(String),
    /// The run's history is gone, or the repository cannot be read here.
    Unknown,
}

/// Asks git each question only once, however many runs are compared with it.
pub(super) struct Repositories<'a> {
    project: &'a Path,
    answers: HashMap<Lookup, Result<Option<String>, belay_sandbox::ToolError>>,
}

impl<'a> Repositories<'a> {
    pub fn new(project: &'a Path) -> Self {
        Self { project, answers: HashMap::new() }
    }

    /// Compares each ref that the history read with what it gives now.
    pub fn compare(&mut self, plan: &Plan, history: &[Event]) -> Refs {
        let mut verdict = Refs::Unchanged;
        for (lookup, then) in lookups(plan, history) {
            match self.answers.entry(lookup.clone()).or_insert_with(|| lookup.send(self.project)) {
                Ok(now) if *now == then => {}
                Ok(_) => return Refs::Moved(lookup.name),
                Err(_) => verdict = Refs::Unknown,
            }
        }
        verdict
    }
}

impl Lookup {
    fn send(&self, project: &Path) -> Result<Option<String>, belay_sandbox::ToolError> {
        let Self { repository, name, merged_with } = self;
        match merged_with {
            Some(commit) => belay_sandbox::resolve_merge_base(project, repository, commit, name),
            None => belay_sandbox::resolve_ref(project, repository, name),
        }
    }
}

/// Lists what the run asked of git, each with the commit that it last got.
fn lookups(plan: &Plan, history: &[Event]) -> IndexMap<Lookup, Option<String>> {
    let text = |value: &Value| value.as_str().filter(|text| !text.is_empty()).map(str::to_owned);
    let mut found = IndexMap::new();
    let mut calls = HashMap::new();
    let mut opened = None;
    for event in history {
        let (step, output) = match &event.fact {
            Fact::StepOpened { step, work: Work::Call { agent, input }, .. } => {
                calls.insert(step, (agent, input.value()));
                continue;
            }
            Fact::StepSucceeded { step, output, .. } => (step, output.value()),
            _ => continue,
        };
        let Some((agent, input)) = calls.remove(step) else { continue };
        if plan.runs_git_tool(agent, "git_open")
            && let Some(repository) = text(&input["repository"])
        {
            let name = text(&input["ref"]).unwrap_or_else(|| "HEAD".to_owned());
            let commit = text(&output["commit"]);
            opened = commit.clone().map(|commit| (repository.clone(), commit));
            found.insert(Lookup { repository, name, merged_with: None }, commit);
        } else if plan.runs_git_tool(agent, "git_diff")
            && let Some(name) = text(&input["base"])
            && let Some((repository, commit)) = opened.clone()
        {
            let lookup = Lookup { repository, name, merged_with: Some(commit) };
            found.insert(lookup, text(&output["base"]));
        }
    }
    found
}
