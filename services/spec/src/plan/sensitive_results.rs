//! Which results a `sensitive` pointer may mark once they exist.
//!
//! Such a result cannot be masked while it is being written, so its text is not streamed.

use serde_json::{Value, json};

use super::{Action, ActionKind, Plan};
use crate::expr::{Expression, Template, pointer_token};

impl Plan {
    /// Whether an agent's contract may mark a part of its output.
    pub fn may_mark_output(&self, agent: &str) -> bool {
        let mut pointers = self.pointers_of_call(agent);
        pointers.any(|pointer| may_have(self.agents[agent].output.source(), pointer))
    }

    /// Whether a workflow passes a part of one state's result straight to a marked field, in its
    /// own output or in the input of a call.
    pub fn may_mark_result(&self, workflow: &str, source: &str) -> bool {
        let machine = &self.workflows[workflow];
        let schema =
            self.result_schema(machine.states.get(source).and_then(|it| it.action.as_ref()));
        machine.states.iter().any(|(name, state)| {
            let actions: Vec<_> = state.action.iter().flat_map(Action::tree).collect();
            let mut reader =
                Reader { source, schema: &schema, is_source: name == source, has_items: false };
            reader.has_items = actions.iter().any(|action| match &action.kind {
                ActionKind::ForEach { items, .. } => reader.reads_in(items),
                _ => false,
            });
            reader.marks(&state.output, machine.sensitive.iter())
                || actions.iter().any(|action| match &action.kind {
                    ActionKind::Call { agent, input } => {
                        reader.marks(input, self.pointers_of_call(agent))
                    }
                    ActionKind::Child { workflow, input } => {
                        let child = self.workflows.get(workflow);
                        reader.marks(input, child.into_iter().flat_map(|it| &it.sensitive_inputs))
                    }
                    _ => false,
                })
        })
    }

    /// The schema of the parts of an action's result that an agent or a model writes.
    fn result_schema(&self, action: Option<&Action>) -> Value {
        match action.map(|action| &action.kind) {
            Some(ActionKind::Call { agent, .. }) => self.agents[agent].output.source().clone(),
            Some(ActionKind::Agent(agent)) => {
                let answer = agent.output.as_ref().map(|schema| schema.source().clone());
                let answer = answer.unwrap_or(json!({"type": "string"}));
                json!({"properties": {"answer": answer}, "additionalProperties": false})
            }
            _ => json!({}),
        }
    }
}

/// The templates of one state, as readers of the result of the state `source`.
struct Reader<'a> {
    source: &'a str,
    schema: &'a Value,
    /// In the source state itself, `result` names that result too.
    is_source: bool,
    /// The state has a `for_each` over that result, so `item` holds a part of it.
    has_items: bool,
}

impl Reader<'_> {
    fn marks<'p>(&self, template: &Template, pointers: impl Iterator<Item = &'p String>) -> bool {
        let mut parts = pointers.flat_map(|pointer| template.parts_at(pointer));
        parts.any(|(part, rest)| match part {
            Template::Whole(expression) => match self.fields_taken(expression) {
                Some(fields) => {
                    let tokens = fields.iter().map(|field| format!("/{}", pointer_token(field)));
                    may_have(self.schema, &(tokens.collect::<String>() + rest))
                }
                None => self.reads(expression),
            },
            // A text has no fields, so only a pointer that ends here marks it.
            text => rest.is_empty() && self.reads_in(text),
        })
    }

    /// The fields that a plain path such as `steps.a.b` takes from the result.
    fn fields_taken<'e>(&self, expression: &'e Expression) -> Option<&'e [String]> {
        match expression.path()? {
            [variable, state, fields @ ..] if variable == "steps" && state == self.source => {
                Some(fields)
            }
            [variable, fields @ ..] if variable == "result" && self.is_source => Some(fields),
            _ => None,
        }
    }

    fn reads_in(&self, template: &Template) -> bool {
        template.expressions("").iter().any(|(_, expression)| self.reads(expression))
    }

    fn reads(&self, expression: &Expression) -> bool {
        expression.reads().any(|(variable, field)| match variable {
            "steps" => field.is_none_or(|state| state == self.source),
            "result" => self.is_source,
            "item" => self.has_items,
            _ => false,
        })
    }
}

/// Whether a value that fits the schema may have something at the pointer. In doubt, it may.
fn may_have(schema: &Value, pointer: &str) -> bool {
    let Some(inner) = pointer.strip_prefix('/') else { return true };
    if matches!(schema["type"].as_str(), Some("string" | "number" | "integer" | "boolean")) {
        return false;
    }
    let is_closed = schema["additionalProperties"] == false
        && schema.get("patternProperties").is_none()
        && schema["type"] != "array";
    let (token, rest) = inner.split_at(inner.find('/').unwrap_or(inner.len()));
    let mut fields = schema["properties"].as_object().into_iter().flatten();
    !is_closed
        || fields.any(|(name, field)| {
            (token == "*" || token == pointer_token(name)) && may_have(field, rest)
        })
}
