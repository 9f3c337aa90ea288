//! Finds errors in a contract's `approval`.

use belay_spec::plan::{Agent, SpecError};

use super::infer::{Inference, TypeEnv};
use super::shape::{Shape, Types};

const MAX_GROUP_CHARS: usize = 100;

pub(super) fn check(agent: &Agent, errors: &mut Vec<SpecError>) {
    check_condition(agent, errors);
    let approvers = agent.approvers();
    for (index, asked) in approvers.iter().enumerate() {
        let at = format!("/approval/ask/{index}");
        match asked.within {
            None if index + 1 < approvers.len() => {
                let cause = "this group has no deadline, so the next would never be asked";
                errors.push(SpecError::new(&at, cause, "add one, such as `within: 4h`"));
            }
            Some(within) if within.ms == 0 => {
                let cause = "nobody could answer in time";
                errors.push(SpecError::new(
                    format!("{at}/within"),
                    cause,
                    "give a time above zero",
                ));
            }
            _ => {}
        }
        if asked.group.as_deref().is_some_and(|group| !is_a_name(group)) {
            let fix =
                format!("write a name of up to {MAX_GROUP_CHARS} characters, as tokens list it");
            errors.push(SpecError::new(format!("{at}/group"), "this is not a group's name", fix));
        }
    }
}

fn is_a_name(group: &str) -> bool {
    (1..=MAX_GROUP_CHARS).contains(&group.chars().count())
        && group == group.trim()
        && !group.contains("${")
        && !group.contains(char::is_control)
}

fn check_condition(agent: &Agent, errors: &mut Vec<SpecError>) {
    const AT: &str = "/approval/when";
    let Some(condition) = &agent.approval_condition else { return };
    let variables = vec![("input", Shape::of(&agent.contract.input_schema))];
    let env = TypeEnv { variables, present: Default::default() };
    let types = Inference { at: AT.into(), errors }.infer(condition.syntax(), &env).types();
    if !types.overlaps(Types::BOOLEAN) {
        let source = condition.source();
        let cause = format!("`{source}` is of type {}, never true or false", types.describe());
        errors.push(SpecError::new(AT, cause, "compare it with something"));
    }
}
