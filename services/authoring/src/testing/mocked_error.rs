//! The errors that a mock can give.

use belay_protocol::{Code, Outcome};
use belay_spec::Label;
use belay_spec::plan::Agent;

/// Returns the error that a label names, if the agent can give it.
pub(super) fn error_outcome(label: &Label, agent: &Agent) -> Result<Outcome, String> {
    let name = &agent.contract.name;
    let message = "mocked".to_owned();
    let is_it = |code: i64, name: &str| label.0 == name || label.0 == code.to_string();
    let declared = agent.contract.error_codes.iter().find(|error| is_it(error.code, &error.name));
    let faults = Code::FAULTS.map(|code| code.error(&message));
    (declared.map(|error| Outcome::Error { code: error.code, message }))
        .or(faults.into_iter().find(|fault| is_it(fault.code, &fault.name)).map(Outcome::Fault))
        .ok_or(format!("`{name}` cannot give error `{}`", label.0))
}
