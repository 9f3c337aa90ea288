//! A call that a person approves with another input than the one that was proposed.
//!
//! The call's address keeps the proposed input, since that is what a workflow or a model comes up
//! with again. The change is kept beside the result or the approval, and is reused with it.

use belay_protocol::Json;
use belay_protocol::json::digest;
use belay_protocol::text::MASK;
use serde_json::Value;

use crate::decide::{Decider, within_limits};
use crate::{Fact, StepId};

/// Returns the address of the changed input that goes with the result or approval at `address`.
pub(in crate::decide) fn change_address(address: &str) -> String {
    digest(&["change", address])
}

impl Decider<'_> {
    /// Returns a person's input as the call is to have it, if it passes all that a first call must.
    pub(in crate::decide) fn checked_change(
        &self,
        step: StepId,
        given: &Json,
    ) -> Result<Json, String> {
        let fits = |input| within_limits("the input", input, self.world).map_err(|it| it.message);
        fits(given)?;
        let call = self.call(step);
        if call.local().is_some() {
            return Err(format!(
                "`{}` runs in its agent's own code, so its input cannot be changed; approve or reject it",
                call.name()
            ));
        }
        let shown = self.run.secrets.mask_json(call.input.clone());
        let changed = match shown == call.input {
            true => given.clone(),
            false => unmask(given.value(), shown.value(), call.input.value())?.into(),
        };
        let changed = self.agent(&call.first_agent).input.with_defaults(changed);
        let schema = &self.agent(&call.agent).input;
        let received = schema.with_defaults(changed.clone());
        fits(&received)?;
        schema.validate(&received).map_err(|cause| {
            format!("the input breaks the contract of `{}`: {cause}", call.agent)
        })?;
        self.check_permission(step, &received)
            .map_err(|error| format!("the agent that made this call may not: {}", error.message))?;
        Ok(changed)
    }

    pub(in crate::decide) fn change_call(&mut self, step: StepId, input: Json) {
        if input != self.call(step).input {
            self.emit(step, Fact::CallChanged { step, input });
        }
    }

    /// Returns the input that the reusable result or approval at this address was for, if there is
    /// one and its history can be read.
    pub(in crate::decide) fn input_kept_with(
        &mut self,
        address: &str,
        proposed: Json,
    ) -> Option<Json> {
        let inherited = self.run.fork.as_ref().map(|fork| &fork.reusable);
        let places = [Some(&self.run.reusable), inherited];
        let kept = places.into_iter().flatten().find(|kept| kept.contains_key(address))?;
        let Some(change) = kept.get(&change_address(address)) else { return Some(proposed) };
        match self.fact_at(change.seq)? {
            Fact::CallChanged { input, .. } | Fact::Inherited { value: input, .. } => Some(input),
            _ => None,
        }
    }
}

/// Puts back each sensitive value whose mask the person has left in its place.
fn unmask(given: &Value, shown: &Value, real: &Value) -> Result<Value, String> {
    match given {
        _ if given == shown || given == real => Ok(real.clone()),
        Value::Object(fields) if !fields.keys().any(|name| name.contains(MASK)) => (fields.iter())
            .map(|(name, field)| Ok((name.clone(), unmask(field, &shown[name], &real[name])?)))
            .collect(),
        // A list's items may have moved, so a mask in one could stand for another's secret.
        _ if given.to_string().contains(MASK) => Err(format!(
            "`{MASK}` stands for a sensitive value; leave its field as it was, or write it out"
        )),
        _ => Ok(given.clone()),
    }
}
