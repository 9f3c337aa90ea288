//! Reads a project's files and finds all their errors before anything runs.
//!
//! Invariant: a valid project is never refused. Where a schema is too open to decide, it passes.

mod addresses;
mod agent;
mod approval;
mod builtin;
mod compatibility;
mod contract;
mod dataflow;
mod diagnostic;
mod document;
mod guards;
mod http;
mod infer;
mod inner;
mod order;
mod presence;
mod redaction;
mod runner;
mod sensitive;
mod shape;
mod structure;
mod triggers;
mod typos;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use belay_protocol::Json;
use belay_spec::chat::MODEL_AGENT;
use belay_spec::plan::{Compiler, PUBLISH_AGENT, SpecError};
use belay_spec::suggest::choose_among;
use belay_spec::{Action, Catalog, Contract, Definition, Model, Plan, Workflow, check_name};

pub use builtin::is_workspace_tool;
pub use diagnostic::Diagnostic;
pub use document::Document;
pub use redaction::hide_secrets;

/// A file's text, with the path that diagnostics show for it.
#[derive(Clone, Debug, PartialEq)]
pub struct SourceFile {
    pub path: String,
    pub text: String,
}

/// The files in a project's `contracts/` and `workflows/`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sources {
    pub contracts: Vec<SourceFile>,
    pub workflows: Vec<SourceFile>,
}

/// The workflows or the contracts of a project, by name.
struct Folder<'a, T> {
    files: BTreeMap<String, (Document<'a>, T)>,
    /// The names of all files, even unreadable ones, so that one error is not reported again at
    /// each use.
    names: BTreeSet<String>,
}

/// Everything that a workflow or a contract can refer to by name.
struct Library<'a> {
    contracts: Folder<'a, Contract>,
    workflows: Folder<'a, Workflow>,
    /// The configured models, or `None` if belay.toml has errors of its own.
    models: Option<&'a BTreeMap<String, Model>>,
}

/// Checks a project's contracts and workflows, and compiles them.
///
/// `models` is `None` if belay.toml has errors of its own, and any model's name then passes.
/// `builtins` are the names that `run: {builtin: …}` may give.
pub fn check(
    sources: &Sources,
    models: Option<&BTreeMap<String, Model>>,
    builtins: &[&str],
) -> Result<Catalog, Vec<Diagnostic>> {
    let mut found = Vec::new();
    let mut library = Library {
        models,
        contracts: Folder::read(&sources.contracts, &mut found),
        workflows: Folder::read(&sources.workflows, &mut found),
    };
    let offered = builtin::add_contracts(&mut library, &mut found);
    let own = library.contracts.files.iter().filter(|(name, _)| !offered.contains(*name));
    for (_, (document, contract)) in own {
        let mut compiler = Compiler::default();
        if let Some(agent) = compiler.agent(contract) {
            approval::check(&agent, &mut compiler.errors);
        }
        contract::check(contract, &library, builtins, &mut compiler.errors);
        sensitive::check_contract(contract, &mut compiler.errors);
        typos::check_schema(&contract.input_schema, "/input_schema", &mut compiler.errors);
        typos::check_schema(&contract.output_schema, "/output_schema", &mut compiler.errors);
        found.extend(compiler.errors.into_iter().map(|error| document.locate(error)));
    }
    let mut triggers = BTreeMap::new();
    for (document, workflow) in library.workflows.files.values() {
        let mut compiler = Compiler::default();
        let compiled = compiler.workflow(workflow);
        structure::check(workflow, &library, &mut compiler.errors);
        sensitive::check_workflow(workflow, &compiled, &mut compiler.errors);
        if let Some(schema) = &workflow.input_schema {
            typos::check_schema(schema, "/input_schema", &mut compiler.errors);
        }
        dataflow::check(workflow, &compiled, &library, &mut compiler.errors);
        let own_triggers = compiler.triggers(&workflow.triggers);
        triggers::check(workflow, &own_triggers, &library, &mut compiler.errors);
        triggers.insert(workflow.name.clone(), Arc::new(own_triggers));
        found.extend(compiler.errors.into_iter().map(|error| document.locate(error)));
    }
    if !found.is_empty() {
        hide_secrets(&mut found, &sources.contracts);
        found.sort();
        found.dedup();
        return Err(found);
    }
    let plans = library.workflows.files.keys().map(|name| {
        let plan = Plan::load(Json::of(&library.definition(name)));
        (name.clone(), Arc::new(plan.expect("its parts have each compiled")))
    });
    let plans: BTreeMap<_, _> = plans.collect();
    let is_used = |name: &String| plans.values().any(|plan| plan.agents.contains_key(name));
    let (contracts, unused_builtins) = (library.contracts.into_definitions().into_iter())
        .filter(|(name, _)| name != PUBLISH_AGENT)
        .partition(|(name, _)| !offered.contains(name) || is_used(name));
    let workflows = library.workflows.into_definitions();
    Ok(Catalog { contracts, unused_builtins, workflows, plans, triggers })
}

impl<'a, T: serde::de::DeserializeOwned> Folder<'a, T> {
    fn read(sources: &'a [SourceFile], found: &mut Vec<Diagnostic>) -> Self {
        let mut folder = Self { files: BTreeMap::new(), names: BTreeSet::new() };
        for source in sources {
            let document =
                Document::parse(source).map_err(|diagnostic| found.push(*diagnostic)).ok();
            let stem = source.path.rsplit('/').next().and_then(|file| file.split('.').next());
            let name = document.as_ref().and_then(Document::name).or(stem).unwrap_or("").to_owned();
            folder.names.insert(name.clone());
            let Some(document) = document else { continue };
            let Some(definition) = document.typed(found) else { continue };
            if let Err(cause) = check_name(&name) {
                found.push(document.locate(SpecError::new("/name", cause, "rename it")));
            }
            match folder.files.get(&name) {
                Some((first, _)) => {
                    let cause = format!("`{name}` is also defined in {}", first.path());
                    found.push(document.locate(SpecError::new(
                        "/name",
                        cause,
                        "rename or remove one",
                    )));
                }
                None => drop(folder.files.insert(name, (document, definition))),
            }
        }
        folder
    }
}

impl<T> Folder<'_, T> {
    fn into_definitions(self) -> BTreeMap<String, T> {
        self.files.into_iter().map(|(name, (_, definition))| (name, definition)).collect()
    }

    fn get(&self, name: &str) -> Option<&T> {
        self.files.get(name).map(|(_, definition)| definition)
    }

    /// Reports a name that no file defines. `kind` is `contract` or `workflow`.
    fn require(&self, kind: &str, name: &str, at: String, errors: &mut Vec<SpecError>) {
        if !self.names.contains(name) {
            let choices = choose_among(name, self.names.iter().map(String::as_str));
            let fix = format!("add {kind}s/{name}.yaml, or correct the name: {choices}");
            errors.push(SpecError::new(at, format!("`{name}` has no {kind}"), fix));
        }
    }
}

impl Library<'_> {
    /// Collects a workflow and everything that it can reach. A contract's `run`, `resources` and
    /// `rate_limit` are left out, since runs always use the current ones.
    fn definition(&self, root: &str) -> Definition {
        let mut definition = Definition { root: root.to_owned(), ..Definition::default() };
        let mut children = vec![root];
        let mut agents = Vec::new();
        while let Some(name) = children.pop() {
            let Some(workflow) = self.workflows.get(name) else { continue };
            let pinned = Workflow { triggers: Vec::new(), ..workflow.clone() };
            if definition.workflows.insert(name.to_owned(), pinned).is_none() {
                for action in workflow.actions() {
                    let (called, started) = self.named_by(action);
                    agents.extend(called);
                    children.extend(started);
                }
            }
        }
        while let Some(name) = agents.pop() {
            let Some(contract) = self.contracts.get(name) else { continue };
            let llm = contract.run.as_ref().and_then(|run| run.llm.clone());
            definition.prompts.extend(llm.map(|llm| (name.to_owned(), llm)));
            runner::pin(contract, &mut definition);
            let uses_model =
                contract.uses_model || contract.run.iter().any(|run| run.llm.is_some());
            let pinned = Contract {
                uses_model,
                run: None,
                rate_limit: None,
                resources: Default::default(),
                schemas_from_code: false,
                ..contract.clone()
            };
            if definition.contracts.insert(name.to_owned(), pinned).is_none() {
                agents.extend(
                    contract
                        .fallback
                        .iter()
                        .chain(&contract.compensate)
                        .chain(&contract.invokes)
                        .map(String::as_str),
                );
            }
        }
        definition
    }

    /// Lists the contracts and the workflows that an action itself names.
    fn named_by<'n>(&self, action: &'n Action) -> (Vec<&'n str>, Vec<&'n str>) {
        let tools = action.agent.iter().flat_map(|agent| &agent.tools).map(String::as_str);
        let (mut contracts, mut workflows): (Vec<_>, Vec<_>) =
            tools.partition(|tool| self.contracts.names.contains(*tool));
        contracts.extend(action.call.as_deref().or(action.agent.as_ref().map(|_| MODEL_AGENT)));
        contracts.extend(action.publish.as_ref().map(|_| PUBLISH_AGENT));
        workflows.extend(action.workflow.as_deref());
        (contracts, workflows)
    }
}
