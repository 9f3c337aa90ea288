//! With `mode: plan`, the model keeps a list of sub-goals, which is in every prompt.

use std::sync::LazyLock;

use belay_protocol::Json;
use belay_spec::chat::Tool;
use belay_spec::{Mode, Schema};
use serde_json::{Value, json};

use crate::decide::Decider;
use crate::{Fact, StepId};

pub(super) const TOOL: &str = belay_spec::plan::PLAN_TOOL;
const TURNS_BETWEEN_REFLECTIONS: u32 = 5;

pub(super) const INSTRUCTIONS: &str = "Before anything else, call `plan` to split the goal into \
    sub-goals. Work through them, and call `plan` again as they are done or turn out to be wrong.";

static PLAN: LazyLock<Schema> = LazyLock::new(|| {
    let subgoal = json!({
        "type": "object",
        "required": ["goal"],
        "properties": {
            "goal": {"type": "string", "maxLength": 300},
            "status": {"enum": ["open", "done", "dropped"], "default": "open"},
        },
    });
    let plan = json!({
        "type": "object",
        "required": ["subgoals"],
        "properties": {
            "subgoals": {"type": "array", "minItems": 1, "maxItems": 20, "items": subgoal},
            "reflection": {
                "type": "string",
                "maxLength": 2000,
                "description": "What you have learnt so far that you must not forget",
            },
        },
    });
    Schema::compile(&plan).expect("the schema is sound")
});

pub(super) fn tool() -> Tool {
    Tool {
        name: TOOL.to_owned(),
        description: "Replaces your plan. Give every sub-goal, in order, with its status"
            .to_owned(),
        parameters: PLAN.source().clone(),
    }
}

impl Decider<'_> {
    pub(super) fn is_planning(&self, step: StepId) -> bool {
        self.conversation(step).1.mode == Mode::Plan
    }

    pub(super) fn lacks_plan(&self, step: StepId) -> bool {
        self.is_planning(step) && self.conversation(step).0.plan.value().is_null()
    }

    pub(super) fn revise_plan(&mut self, step: StepId, arguments: Json) -> Result<String, String> {
        let plan = PLAN.with_defaults(arguments);
        PLAN.validate(&plan).map_err(|error| error.to_string())?;
        let open = open_subgoals(plan.value()).len();
        self.emit(step, Fact::PlanRevised { step, plan });
        Ok(format!("The plan is noted. Sub-goals still open: {open}."))
    }

    pub(super) fn reminder_to_reflect(&self, step: StepId) -> Option<String> {
        let conversation = self.conversation(step).0;
        let since = conversation.turn - conversation.plan_turn;
        (self.is_planning(step) && since > 0 && since.is_multiple_of(TURNS_BETWEEN_REFLECTIONS))
            .then(|| "Reflect: is the plan working? Call `plan` to bring it up to date.".to_owned())
    }

    /// Tells the model why it may not answer yet: every sub-goal must be done or dropped first.
    pub(super) fn unfinished_plan(&self, step: StepId) -> Option<String> {
        if self.lacks_plan(step) {
            return Some("Call `plan` first.".to_owned());
        }
        let open = open_subgoals(self.conversation(step).0.plan.value());
        (!open.is_empty()).then(|| {
            format!(
                "These sub-goals are still open: {}. Finish them, or call `plan` to mark them done \
                 or dropped. Then answer.",
                open.join("; ")
            )
        })
    }
}

fn open_subgoals(plan: &Value) -> Vec<&str> {
    let subgoals = plan["subgoals"].as_array().into_iter().flatten();
    subgoals.filter(|it| it["status"] == "open").filter_map(|it| it["goal"].as_str()).collect()
}
