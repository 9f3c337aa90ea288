//! Words the errors of triggers, for both topics and schedules.

use belay_protocol::{Code, StepError};
use belay_spec::Plan;
use belay_spec::expr::ExpressionError;

/// Leaves out the cause if it could quote a secret. `sensitive` points into a run's input, so it
/// says nothing about which fields of a record are safe to show.
pub(crate) fn discreet(error: ExpressionError, plan: &Plan) -> StepError {
    match error {
        ExpressionError::Failed { expression, .. }
        | ExpressionError::NotBoolean { expression, .. }
            if !plan.sensitive().is_empty() =>
        {
            let cause = "the record may hold sensitive values, so read it at its source";
            Code::ExpressionError.error(format!("`{expression}` failed; {cause}"))
        }
        error => error.into(),
    }
}

/// Adds the names of the trigger and its workflow to an error.
pub(crate) fn of_trigger(error: StepError, trigger: &str, plan: &Plan) -> StepError {
    let message = format!("trigger `{trigger}` of `{}`: {}", plan.workflow(), error.message);
    StepError::new(error.code, &error.name, message)
}
