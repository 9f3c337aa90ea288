//! Enforces a role's limits, which hold for every call inside its agent, at any depth.

use belay_protocol::Json;
use belay_spec::Schema;
use serde_json::Value;

use crate::StepId;
use crate::decide::Decider;

impl Decider<'_> {
    /// Checks that the roles of all agents at or around this step allow the call.
    pub(in crate::decide) fn check_roles(
        &self,
        step: StepId,
        tool: &str,
        input: &Json,
    ) -> Result<(), String> {
        self.run.agents_around(step).try_for_each(|(agent, _)| {
            let (conversation, action) = self.conversation(agent);
            let role = conversation.input.role.as_deref().unwrap_or_default();
            let verdict = match action.roles.get(role).and_then(|limits| limits.get(tool)) {
                None => Ok(()),
                Some(None) => Err(format!("it may not use `{tool}`")),
                Some(Some(limit)) => {
                    let schema = self.plan.tool_schema(tool);
                    check_limit(
                        limit,
                        &schema.map_or(input.clone(), |it| it.as_received(input.clone())),
                    )
                }
            };
            verdict.map_err(|cause| format!("your role, `{role}`, may not make this call: {cause}"))
        })
    }
}

/// A path must keep to the limit both as it is written and as it leads.
fn check_limit(limit: &Schema, input: &Json) -> Result<(), String> {
    limit.validate(input).map_err(|error| error.to_string())?;
    // A pattern may ask for `./docs`, so that form is resolved only for a limit that forbids.
    let written = limit.source().to_string();
    let forbids = written.contains("\"not\"") || written.contains("(?!");
    let mut resolved = input.value().clone();
    resolve_paths(&mut resolved, forbids);
    limit.validate(&resolved.into()).map_err(|cause| format!("where its path leads, {cause}"))
}

fn resolve_paths(value: &mut Value, resolves_all: bool) {
    match value {
        Value::String(text) => {
            let plain = ["%2e", "%2E"].iter().fold(text.clone(), |it, dot| it.replace(dot, "."));
            let plain = ["%2f", "%2F", "\\"].iter().fold(plain, |it, slash| it.replace(slash, "/"));
            if resolves_all || plain.split('/').any(|part| part == "..") {
                *text = resolved(&plain);
            }
        }
        Value::Array(items) => items.iter_mut().for_each(|it| resolve_paths(it, resolves_all)),
        Value::Object(fields) => fields.values_mut().for_each(|it| resolve_paths(it, resolves_all)),
        _ => {}
    }
}

/// Removes `.`, doubled slashes, and whatever a `..` takes back. A URL keeps its scheme.
fn resolved(path: &str) -> String {
    let start = path.find("://").map_or(usize::from(path.starts_with('/')), |at| at + 3);
    let mut parts = Vec::new();
    for part in path[start..].split('/') {
        match part {
            "" | "." => {}
            ".." if parts.last().is_some_and(|last| *last != "..") => drop(parts.pop()),
            ".." if start > 0 => {}
            part => parts.push(part),
        }
    }
    let end = if path.ends_with('/') && !parts.is_empty() { "/" } else { "" };
    format!("{}{}{end}", &path[..start], parts.join("/"))
}
