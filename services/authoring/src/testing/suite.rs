//! Runs all the test cases of a project, and finds the transitions that none of them takes.

use std::collections::BTreeSet;

use belay_core::{Event, Fact, Run, route_index};
use belay_spec::expr::pointer_token;
use belay_spec::suggest::choose_among;
use belay_spec::{Cases, Catalog, Mocks, Plan};
use schemars::JsonSchema;
use serde::Serialize;

use super::{case, compare};
use crate::check::{Diagnostic, Document, SourceFile};

/// The results of a project's test cases, and the transitions that they do not cover.
#[derive(Serialize, JsonSchema)]
pub struct Suite {
    pub results: Vec<CaseResult>,
    pub untaken: Vec<TransitionId>,
}

/// The result of one test case, with the place where it is written.
#[derive(Debug, Serialize, JsonSchema)]
pub struct CaseResult {
    pub workflow: String,
    pub case: String,
    pub file: String,
    pub line: usize,
    /// The expectations that did not hold. The case passed if there are none.
    pub failures: Vec<String>,
}

/// Identifies one entry of a state's `transitions` or `on_error`.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[schemars(rename = "Transition")]
pub struct TransitionId {
    pub workflow: String,
    pub state: String,
    pub on_error: bool,
    pub index: usize,
    pub target: String,
}

impl Suite {
    /// Runs every case. If the test files themselves have errors, it fails and runs nothing.
    pub fn run(catalog: &Catalog, files: &[SourceFile]) -> Result<Self, Vec<Diagnostic>> {
        let mut diagnostics = Vec::new();
        let read: Vec<_> =
            files.iter().filter_map(|file| read(catalog, file, &mut diagnostics)).collect();
        if !diagnostics.is_empty() {
            return Err(diagnostics);
        }
        let mut results = Vec::new();
        let mut taken = BTreeSet::new();
        for (document, plan, cases) in &read {
            for (index, case) in cases.cases.iter().enumerate() {
                let failures = match case::run(catalog, plan, case, &cases.mocks) {
                    Ok((observed, history)) => {
                        taken.extend(transitions_taken(plan, &history));
                        compare::differences(&case.expect, &observed)
                    }
                    Err(cause) => vec![cause],
                };
                let Diagnostic { file, line, .. } =
                    document.diagnose(&format!("/cases/{index}"), String::new(), String::new());
                results.push(CaseResult {
                    workflow: cases.workflow.clone(),
                    case: case.name.clone(),
                    file,
                    line,
                    failures,
                });
            }
        }
        let untaken = catalog
            .plans
            .values()
            .flat_map(|plan| transitions_of(plan))
            .filter(|transition| !taken.contains(transition));
        Ok(Self { results, untaken: untaken.collect() })
    }
}

fn read<'a>(
    catalog: &'a Catalog,
    file: &'a SourceFile,
    diagnostics: &mut Vec<Diagnostic>,
) -> Option<(Document<'a>, &'a Plan, Cases)> {
    let document =
        Document::parse(file).map_err(|diagnostic| diagnostics.push(*diagnostic)).ok()?;
    let cases: Cases = document.typed(diagnostics)?;
    let Some(plan) = catalog.plans.get(&cases.workflow) else {
        let fix = choose_among(&cases.workflow, catalog.plans.keys().map(String::as_str));
        diagnostics.push(document.diagnose(
            "/workflow",
            format!("there is no workflow `{}`", cases.workflow),
            fix,
        ));
        return None;
    };
    check_mocks(&cases.mocks, "/mocks", plan, &document, diagnostics);
    for (index, case) in cases.cases.iter().enumerate() {
        check_mocks(&case.mocks, &format!("/cases/{index}/mocks"), plan, &document, diagnostics);
    }
    Some((document, plan, cases))
}

fn check_mocks(
    mocks: &Mocks,
    at: &str,
    plan: &Plan,
    document: &Document,
    diagnostics: &mut Vec<Diagnostic>,
) {
    for (name, answers) in mocks {
        let at = format!("{at}/{}", pointer_token(name));
        let Some(agent) = plan.agents.get(name) else {
            let fix = choose_among(name, plan.agents.keys().map(String::as_str));
            diagnostics.push(document.diagnose(
                &at,
                format!("`{}` never calls `{name}`", plan.workflow()),
                fix,
            ));
            continue;
        };
        for (index, mock) in answers.iter().enumerate() {
            let error = case::outcome(mock, agent).err();
            diagnostics.extend(error.map(|cause| {
                document.diagnose(&format!("{at}/{index}"), cause, "correct the mock".to_owned())
            }));
        }
    }
}

fn transitions_of(plan: &Plan) -> impl Iterator<Item = TransitionId> {
    plan.workflows[plan.workflow()].states.iter().flat_map(move |(name, state)| {
        let transitions =
            state.transitions.iter().map(|transition| (false, &transition.target)).enumerate();
        let handlers = state.handlers.iter().map(|handler| (true, &handler.target)).enumerate();
        transitions.chain(handlers).map(move |(index, (on_error, target))| TransitionId {
            workflow: plan.workflow().to_owned(),
            state: name.clone(),
            on_error,
            index,
            target: target.clone(),
        })
    })
}

/// Lists the transitions that a run took. An event names only the target, and two transitions can
/// share one, so the history is replayed.
fn transitions_taken(plan: &Plan, history: &[Event]) -> Vec<TransitionId> {
    let mut run = None::<Run>;
    let mut taken = Vec::new();
    for event in history {
        if let (Some(run), Fact::StateEntered { step, state: target, error }) = (&run, &event.fact)
        {
            let (workflow, state) = run.workflow_and_state(*step);
            taken.extend(route_index(run, plan, *step, error.as_ref()).map(|index| TransitionId {
                workflow: workflow.to_owned(),
                state: state.to_owned(),
                on_error: error.is_some(),
                index,
                target: target.clone(),
            }));
        }
        Run::apply(&mut run, event).expect("these events were just decided");
    }
    taken
}
