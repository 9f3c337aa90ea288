//! Finds the fields of a workflow's input that are passed straight to a `sensitive` field.
//!
//! Those fields are sensitive from the moment that the run starts, not only once they are passed.

use std::collections::BTreeSet;

use belay_protocol::json::MAX_DEPTH;

use super::{ActionKind, Plan};
use crate::expr::{Template, pointer_token};

impl Plan {
    /// Lists the `sensitive` pointers of an agent and of its fallbacks.
    pub fn pointers_of_call(&self, agent: &str) -> impl Iterator<Item = &String> {
        let contract = self.agents.get(agent).map(|agent| &agent.contract);
        let fallbacks = contract.into_iter().flat_map(|contract| &contract.fallback);
        let fallbacks = fallbacks.filter_map(|name| Some(&self.agents.get(name)?.contract));
        contract.into_iter().chain(fallbacks).flat_map(|contract| &contract.sensitive)
    }

    /// Fills in each workflow's `sensitive_inputs`. Each round follows the pointers up through one
    /// more level of child workflows.
    pub(super) fn find_sensitive_inputs(&mut self) {
        let names: Vec<_> = self.workflows.keys().cloned().collect();
        for name in names.iter().cycle().take(names.len() * names.len().min(MAX_DEPTH)) {
            let pointers = self.sensitive_inputs_of(name);
            self.workflows.entry(name.clone()).and_modify(|it| it.sensitive_inputs = pointers);
        }
        let of_root = self.workflows[&self.root].sensitive_inputs.iter();
        let new: Vec<_> = of_root.filter(|it| !self.sensitive.contains(it)).cloned().collect();
        self.sensitive.extend(new);
    }

    fn sensitive_inputs_of(&self, workflow: &str) -> BTreeSet<String> {
        let compiled = &self.workflows[workflow];
        let passed = compiled.actions().flat_map(|action| {
            let (template, pointers): (_, Vec<_>) = match &action.kind {
                ActionKind::Call { agent, input } => {
                    (input, self.pointers_of_call(agent).collect())
                }
                ActionKind::Child { workflow: child, input } if child != workflow => {
                    let child = self.workflows.get(child);
                    (input, child.into_iter().flat_map(|it| &it.sensitive_inputs).collect())
                }
                _ => return Vec::new(),
            };
            let parts = pointers.into_iter().flat_map(|pointer| template.parts_at(pointer));
            parts.filter_map(|(part, rest)| pointer_into_input(part, rest)).collect()
        });
        compiled.sensitive.iter().cloned().chain(passed).collect()
    }
}

fn pointer_into_input(part: &Template, rest: &str) -> Option<String> {
    let Template::Whole(expression) = part else { return None };
    let (variable, fields) = expression.path()?.split_first()?;
    let tokens = fields.iter().map(|field| format!("/{}", pointer_token(field)));
    (variable == "input").then(|| tokens.collect::<String>() + rest)
}
