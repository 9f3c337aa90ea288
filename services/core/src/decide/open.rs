//! An action becomes a step: its expressions are evaluated once, and the values recorded.

use belay_protocol::text::shorten;
use belay_protocol::{Code, Json, Millis, StepError};
use belay_spec::Budget;
use belay_spec::chat::Attachment;
use belay_spec::expr::Template;
use belay_spec::plan::{Action, ActionKind, Loop};
use belay_spec::units::Duration;
use serde_json::Value;

use super::amend::{deadline_address, result_address};
use super::place::Place;
use super::{Decider, within_limits};
use crate::event::{AgentInput, Allowance, Reusable};
use crate::{Fact, StepId, Work};

const DEFAULT_AGENT_STEPS: u32 = 25;
const MAX_ITEMS: usize = 10_000;
const MAX_NESTED_STEPS: usize = 64;
const MAX_PROMPT_BYTES: usize = 16 << 10;

impl Decider<'_> {
    pub(super) fn open(&mut self, parent: StepId, branch: Option<String>) {
        let place = Place::under(self.run, parent, branch.as_deref());
        let action = place.action(self.plan).expect("only places with an action are opened");
        let is_earlier_time = self.read_clock_to_open(parent, branch.as_deref(), action);
        let evaluate = |decider: &Self| {
            let place = Place::under(decider.run, parent, branch.as_deref());
            decider.work(place, &action.kind).unwrap_or_else(|error| Work::Blocked { error })
        };
        let mut work = evaluate(self);
        // An earlier reading serves only to find an earlier result. A new call gets the present
        // time.
        let place = Place::under(self.run, parent, branch.as_deref());
        if is_earlier_time
            && matches!(work, Work::Call { .. })
            && self.find_reusable(place, Some(action), &work).is_none()
        {
            self.read_clock_to_open(parent, branch.as_deref(), action);
            work = evaluate(self);
        }
        self.open_work(parent, branch, work, Some(action));
    }

    /// Opens a step, and finishes it at once if its result is reusable. The calls that a model
    /// makes have no `action`.
    pub(super) fn open_work(
        &mut self,
        parent: StepId,
        branch: Option<String>,
        work: Work,
        action: Option<&Action>,
    ) {
        let label = match &work {
            Work::Inner { asked } => Some(asked.id.as_str()),
            _ => branch.as_deref(),
        };
        let place = Place::under(self.run, parent, label);
        let reusable = self.find_reusable(place, action, &work);
        let (work, result) =
            match (work, reusable.as_ref().and_then(|reusable| self.fact_at(reusable.seq))) {
                (work, Some(Fact::StepSucceeded { step, output, code_hash, .. })) => {
                    (work, Some((step, output, code_hash)))
                }
                (
                    Work::Wait { signal, prompt, .. },
                    Some(Fact::StepOpened { work: before, .. }),
                ) => {
                    let Work::Wait { due_ms, .. } = before else { return };
                    (Work::Wait { signal, prompt, due_ms }, None)
                }
                (_, Some(Fact::StepOpened { work: before, .. })) => (before, None),
                (work, Some(Fact::Inherited { value, code_hash, .. })) => {
                    match (work, value.value().as_i64()) {
                        (Work::Sleep { .. }, Some(due_ms)) => (Work::Sleep { due_ms }, None),
                        (Work::Wait { signal, prompt, .. }, due_ms) => {
                            (Work::Wait { signal, prompt, due_ms }, None)
                        }
                        (work, _) => (work, Some((self.run.next_step, value, code_hash))),
                    }
                }
                (work, _) => (work, None),
            };
        if let Work::Call { input, .. } | Work::Child { input, .. } | Work::Group { items: input } =
            &work
        {
            self.bytes_left = self.bytes_left.saturating_sub(input.text().len());
        }
        let step = self.run.next_step;
        let optional = action.is_some_and(|action| action.optional);
        self.emit(parent, Fact::StepOpened { step, parent, branch, optional, work });
        self.touched.insert(step);
        let Some((from, output, code_hash)) = result else { return };
        let proposed = self.run.steps[&step].as_call().map(|call| call.input.clone());
        if let Some((kept, proposed)) = reusable.as_ref().zip(proposed)
            && let Some(input) = self.input_kept_with(&kept.address, proposed)
        {
            self.change_call(step, input);
        }
        if let Some(Reusable { address, has_effect: true, .. }) = reusable {
            let effect = self.effect_of(self.call(step));
            self.emit(step, Fact::EffectCarried { step, from, address, effect });
        }
        self.succeed_by_code(step, output, code_hash);
    }

    fn work(&self, place: Place, action: &ActionKind) -> Result<Work, StepError> {
        let value = |template: &Template, what: &str| {
            let schema = self.plan.input_schema_of(action);
            let value = template.json(&place.scope())?;
            let value = schema.map_or(value.clone(), |schema| schema.with_defaults(value));
            within_limits(what, &value, self.world).map(|()| value)
        };
        Ok(match action {
            ActionKind::Call { agent, input } => {
                let input = value(input, "the input")?;
                Work::Call { agent: agent.clone(), input }
            }
            ActionKind::Child { workflow, input } => {
                nesting_fault(place).map_or(Ok(()), Err)?;
                let input = value(input, "the input")?;
                Work::Child { workflow: workflow.clone(), input }
            }
            ActionKind::Parallel { .. } => Work::Group { items: Json::null() },
            ActionKind::ForEach { items, .. } => {
                Work::Group { items: checked_list(value(items, "the list")?)? }
            }
            ActionKind::Sleep { duration } => {
                Work::Sleep { due_ms: self.deadline(duration, place)?.unwrap_or(self.now_ms) }
            }
            ActionKind::Wait { signal, prompt, timeout, .. } => Work::Wait {
                signal: signal.clone(),
                prompt: text(prompt, place)?.map(|text| shorten(text, MAX_PROMPT_BYTES)),
                due_ms: self.deadline(timeout, place)?,
            },
            ActionKind::Agent(agent) => {
                let input = agent_input(agent, place)?;
                within_limits("the goal", &Json::of(&input), self.world)?;
                Work::Agent { input }
            }
        })
    }

    pub(super) fn deadline(
        &self,
        span: &Template,
        place: Place,
    ) -> Result<Option<Millis>, StepError> {
        let mut written = render(span, place)?;
        // A span that is worked out from `now` counts from that reading, and may be over already.
        let reading = place.scope().variables.now_ms.filter(|_| span.reads_the_clock());
        if written.as_str().is_some_and(is_negative_span) {
            written = "0s".into();
        }
        match written {
            Value::Null => Ok(None),
            written => Duration::try_from(written)
                .map(|span| Some(reading.unwrap_or(self.now_ms) + span.ms))
                .map_err(|cause| Code::ExpressionError.error(cause.to_string())),
        }
    }

    /// Finds the event from before an amendment or a fork that holds this step's result or
    /// deadline.
    fn find_reusable(
        &self,
        place: Place,
        action: Option<&Action>,
        work: &Work,
    ) -> Option<Reusable> {
        if self.run.reusable.is_empty() && self.run.fork.is_none() {
            return None;
        }
        let address = match work {
            Work::Call { agent, input } => result_address(place, agent, input),
            Work::Inner { asked } => result_address(place, &asked.name, &asked.input),
            _ => deadline_address(place, &action?.kind)?,
        };
        let inherited = self.run.fork.as_ref().and_then(|fork| match work {
            Work::Call { .. } | Work::Inner { .. } => fork.result(&address, place.parent()),
            _ => fork.reusable.get(&address),
        });
        self.run.reusable.get(&address).or(inherited).cloned()
    }

    pub(super) fn fact_at(&mut self, seq: i64) -> Option<Fact> {
        let events = &self.decision.events;
        match events.binary_search_by_key(&seq, |event| event.seq) {
            Ok(index) => Some(events[index].fact.clone()),
            Err(_) => self.world.history(&self.run.id, seq, 1).pop().map(|event| event.fact),
        }
    }
}

pub(super) fn nesting_fault(place: Place) -> Option<StepError> {
    let cause = || format!("workflows, groups and agents nest more than {MAX_NESTED_STEPS} deep");
    (place.depth() >= MAX_NESTED_STEPS).then(|| Code::TooLarge.error(cause()))
}

/// Whether the text is a negative duration, in the form that expressions give one.
fn is_negative_span(text: &str) -> bool {
    text.strip_suffix("ms").and_then(|ms| ms.parse::<i64>().ok()).is_some_and(i64::is_negative)
}

fn agent_input(agent: &Loop, place: Place) -> Result<AgentInput, StepError> {
    let role = text(&agent.role, place)?;
    // Without its role the agent would have no limits at all.
    if !agent.roles.is_empty() && role.as_ref().is_none_or(|role| !agent.roles.contains_key(role)) {
        let role = role.unwrap_or_else(|| "null".to_owned());
        let choices =
            belay_spec::suggest::choose_among(&role, agent.roles.keys().map(String::as_str));
        return Err(Code::ExpressionError.error(format!("there is no role `{role}`; {choices}")));
    }
    let budget = Budget::read(&render(&agent.budget, place)?)
        .map_err(|cause| Code::ExpressionError.error(format!("the budget is wrong: {cause}")))?;
    let allowance = Allowance {
        steps: budget.steps.map_or(DEFAULT_AGENT_STEPS, u32::from),
        tokens: budget.tokens.map(|tokens| tokens.get().min(i64::MAX as u64) as i64),
        cost: budget.cost,
        time_ms: budget.time.map(|time| time.ms),
    };
    let goal = text(&agent.goal, place)?.filter(|goal| !goal.trim().is_empty());
    let goal = goal.ok_or_else(|| Code::ExpressionError.error("the goal is empty"))?;
    let instructions = text(&agent.instructions, place)?;
    let thread = agent.thread.as_ref().map(|name| thread_name(name, place)).transpose()?;
    let attachments =
        Attachment::read_all(&render(&agent.attachments, place)?).map_err(|(index, cause)| {
            Code::ExpressionError.error(format!("attachment {} {cause}", index + 1))
        })?;
    let attachments = if attachments.is_empty() { Json::null() } else { Json::of(&attachments) };
    Ok(AgentInput { goal, instructions, role, allowance, thread, attachments })
}

/// All the runs that lack a name would otherwise share one conversation.
fn thread_name(name: &Template, place: Place) -> Result<String, StepError> {
    let name = text(name, place)?.filter(|name| !name.trim().is_empty());
    let cause = "the name of the thread is empty; give each conversation a name of its own";
    name.ok_or_else(|| Code::ExpressionError.error(cause))
}

/// Renders a template as text, and writes any other kind of value as JSON.
fn text(template: &Template, place: Place) -> Result<Option<String>, StepError> {
    Ok(match render(template, place)? {
        Value::Null => None,
        Value::String(text) => Some(text),
        other => Some(other.to_string()),
    })
}

fn render(template: &Template, place: Place) -> Result<Value, StepError> {
    template.render(&place.scope()).map_err(StepError::from)
}

fn checked_list(items: Json) -> Result<Json, StepError> {
    match items.count_items() {
        Some(..=MAX_ITEMS) => Ok(items),
        Some(count) => Err(Code::TooLarge.error(format!(
            "`for_each` got {count} items, and the limit is {MAX_ITEMS}; make them separate runs"
        ))),
        None => Err(Code::ExpressionError.error(format!("`for_each` needs a list, not {items:?}"))),
    }
}
