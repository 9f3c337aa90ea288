//! The core from outside: its checker, its rules as stories, and its invariants.
#![allow(clippy::unwrap_used, reason = "in a test, a panic is the report")]

mod agent;
mod approvals;
mod checker;
mod forecast;
mod history;
mod inner;
mod masking;
mod order;
mod properties;
mod safety;
mod stories;
mod triggers;

use belay_authoring::check::{Diagnostic, SourceFile, Sources, check};
use belay_spec::Catalog;
use serde_json::{Value, json};

/// A contract that takes and gives anything, with `more` merged into it.
fn contract(name: &str, more: Value) -> SourceFile {
    let mut contract = json!({
        "name": name, "version": 1, "input_schema": {}, "output_schema": {}, "retry_backoff": "1s",
        "error_codes": [{"code": 101, "name": "BUSY", "transient": true}, {"code": 102, "name": "BROKEN"}],
    });
    json_patch::merge(&mut contract, &more);
    SourceFile { path: format!("contracts/{name}.yaml"), text: format!("{contract:#}") }
}

/// `states` is a YAML list, whose first state is named `a` and is on line 2 of the file.
fn workflow(name: &str, head: &str, states: &str) -> SourceFile {
    let text = format!(
        "states:\n{}\nname: {name}\nversion: 1\ninitial_state: a\n{head}",
        states.trim_matches('\n')
    );
    SourceFile { path: format!("workflows/{name}.yaml"), text }
}

fn project(
    contracts: Vec<SourceFile>,
    workflows: Vec<SourceFile>,
) -> Result<Catalog, Vec<Diagnostic>> {
    let models = serde_json::from_value(json!({
        "default": {"provider": "openai", "model": "m", "input_price": 1, "output_price": 2},
        "free": {"provider": "openai", "model": "m"},
    }));
    check(&Sources { contracts, workflows }, Some(&models.unwrap()), &["known"])
}
