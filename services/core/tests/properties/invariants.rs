//! What must be true of the history of any run that has ended. These look only at the events.

use std::collections::{BTreeMap, HashSet};

use belay_authoring::testing::InMemoryRun;
use belay_core::avro::EVENTS;
use belay_core::history::History;
use belay_core::{Event, Fact, Run, Status, StepId, Work};
use belay_spec::chat::MODEL_AGENT;
use belay_spec::{Plan, SideEffect};
use serde_json::json;

use super::chaos::FinishedRun;

pub fn check(FinishedRun { in_memory, pauses }: &FinishedRun, plan: &Plan) {
    for end in pauses.get(pauses.len() / 3).copied().into_iter().chain([in_memory.history().len()])
    {
        its_own_plan_decides_the_same(&in_memory.history()[..end], plan);
    }
    replay_rebuilds_the_run(in_memory);
    no_view_shows_a_secret(in_memory.history());
    no_expression_fails(in_memory.history());
    each_step_finishes_once(in_memory.history());
    model_calls_take_turns_under_a_budget_of_tokens(in_memory.history());
    reversible_steps_are_kept_or_undone_once(in_memory.history(), in_memory.run().status());
}

/// Marks texts that the generated workflows, agents and models use, and then looks for them.
fn no_view_shows_a_secret(events: &[Event]) {
    let values = ["a line", "fixed", "Do it", "done", "not an object"].map(String::from);
    let fact = Fact::SecretsNoted { values: values.to_vec() };
    let marked = [events, &[Event { fact, ..events[0].clone() }]].concat();
    let history = History::new(&marked, None);
    let middle = events.len().div_ceil(2) as i64;
    let shown: Vec<_> = events.iter().map(|event| history.event(event)).collect();
    let views = (shown, history.story(Some(middle)).unwrap(), history.at(middle).unwrap());
    let text = json!(views).to_string();
    assert!(values.iter().all(|secret| !text.contains(secret)), "{text}");
}

fn its_own_plan_decides_the_same(events: &[Event], plan: &Plan) {
    let history = History::new(events, Some(plan));
    let difference = history.replay(Some(plan));
    assert!(
        difference.is_none(),
        "{} of {} events: {difference:?}",
        events[0].run_id,
        events.len()
    );
    assert!(history.diff(&history).differences.is_empty());
}

/// If the source has paid, then the fork has taken that over, or pays only on a person's word.
pub fn check_fork(source: &[Event], fork: &[Event]) {
    let payment = |event: &Event| match event.fact {
        Fact::AttemptStarted { step, effect: SideEffect::Irreversible, .. } => Some(step),
        _ => None,
    };
    let first = fork.iter().position(|event| payment(event).is_some());
    let Some(first) = first.filter(|_| source.iter().any(|event| payment(event).is_some())) else {
        return;
    };
    assert!(fork[..first].iter().any(|event| match event.fact {
        Fact::RequestOpened { step, .. } => Some(step) == payment(&fork[first]),
        Fact::EffectCarried { effect, .. } => effect == SideEffect::Irreversible,
        _ => false,
    }));
}

/// Goes through both stored forms: each event as Avro, and the state after it as a snapshot.
fn replay_rebuilds_the_run(in_memory: &InMemoryRun) {
    let mut run = None;
    for event in in_memory.history() {
        Run::apply(&mut run, &EVENTS.decode(&EVENTS.encode(event)).unwrap()).unwrap();
        if event.seq % 5 == 0 {
            let restored = serde_json::from_slice(&serde_json::to_vec(&run).unwrap()).unwrap();
            assert_eq!(run, restored);
        }
    }
    assert_eq!(run.as_ref(), Some(in_memory.run()));
}

/// The only expressions that could are those that read a state which has not run.
fn no_expression_fails(history: &[Event]) {
    for event in history.iter().map(Event::to_json) {
        assert!(
            event["ask"]["error"]["code"] != 910 && event["work"].get("Blocked").is_none(),
            "{event}"
        );
    }
}

/// For a group, this is its join firing once. A step also finishes before its parent does.
fn each_step_finishes_once(history: &[Event]) {
    let mut open = BTreeMap::new();
    for event in history {
        match &event.fact {
            Fact::StepOpened { step, parent, .. } => assert!(open.insert(*step, *parent).is_none()),
            Fact::StepSucceeded { step, .. }
            | Fact::StepFailed { step, .. }
            | Fact::StepStopped { step } => {
                assert!(
                    open.remove(step).is_some() && !open.values().any(|parent| parent == step),
                    "{event:?}"
                );
            }
            Fact::StateEntered { step, .. } => {
                assert!(!open.values().any(|parent| parent == step), "{event:?}")
            }
            _ => {}
        }
    }
    assert_eq!(open, BTreeMap::new());
}

fn model_calls_take_turns_under_a_budget_of_tokens(history: &[Event]) {
    // `meters` has each step's outermost agent with such a budget, and `in_flight` that agent's
    // call.
    let mut meters = BTreeMap::new();
    let mut in_flight = BTreeMap::new();
    let mut model_calls = HashSet::new();
    for event in history {
        match &event.fact {
            Fact::StepOpened { step, parent, work, .. } => {
                let own = matches!(work, Work::Agent { input } if input.allowance.tokens.is_some());
                let meter = meters.get(parent).copied().or(own.then_some(*step));
                meters.extend(meter.map(|meter| (*step, meter)));
                if matches!(work, Work::Call { agent, .. } if agent == "judge" || agent == MODEL_AGENT)
                {
                    model_calls.extend(meter.map(|_| *step));
                }
            }
            Fact::AttemptStarted { step, .. } if model_calls.contains(step) => {
                assert_eq!(in_flight.insert(meters[step], *step), None, "{event:?}")
            }
            Fact::AttemptFailed { step, .. }
            | Fact::AttemptLost { step, .. }
            | Fact::StepSucceeded { step, .. }
            | Fact::StepFailed { step, .. }
            | Fact::StepStopped { step } => in_flight.retain(|_, call| call != step),
            _ => {}
        }
    }
}

#[derive(Debug, Default)]
struct Reversible {
    undone: u32,
    /// It lost a join, was cut off by a sibling's failure, or an amendment went back over it.
    is_unwanted: bool,
    /// An irreversible step finished after it started.
    may_stand: bool,
}

fn reversible_steps_are_kept_or_undone_once(history: &[Event], status: Status) {
    let mut started = BTreeMap::<(StepId, String), Reversible>::new();
    let mut parents = BTreeMap::new();
    let mut agents = BTreeMap::new();
    let mut irreversible = HashSet::new();
    let mut first_agents = BTreeMap::new();
    let mut owed = Vec::<i64>::new();
    for event in history {
        match &event.fact {
            Fact::StepOpened { step, parent, work, .. } => {
                parents.insert(*step, *parent);
                match work {
                    Work::Call { agent, .. } => {
                        agents.insert(*step, agent);
                        first_agents.insert(*step, agent);
                    }
                    Work::Undo { of, of_agent, .. } => {
                        let undone = started
                            .get_mut(&(*of, of_agent.clone()))
                            .expect("only what started is undone");
                        assert!(
                            undone.is_unwanted,
                            "a step that should be kept was undone: {event:?}"
                        );
                        undone.undone += 1;
                    }
                    _ => {}
                }
            }
            Fact::FallbackTaken { step, agent } => drop(agents.insert(*step, agent)),
            Fact::StepReset { step, .. } => {
                agents.extend(first_agents.get(step).map(|agent| (*step, *agent)))
            }
            Fact::AttemptStarted { step, effect: SideEffect::Reversible, .. } => {
                started.entry((*step, agents[step].clone())).or_default();
            }
            Fact::AttemptStarted { step, effect: SideEffect::Irreversible, .. } => {
                irreversible.insert(*step);
            }
            Fact::StepSucceeded { step, .. } if irreversible.contains(step) => {
                started.values_mut().for_each(|earlier| earlier.may_stand = true);
            }
            Fact::EffectCarried { step, from, .. } => {
                let keys: Vec<_> = started.keys().filter(|(old, _)| old == from).cloned().collect();
                let carried: Vec<_> =
                    keys.iter().filter_map(|key| started.remove_entry(key)).collect();
                assert!(
                    carried.iter().all(|(_, effect)| effect.undone == 0),
                    "an undone step was kept"
                );
                // Its result is used again, even if the amendment overtook an unwinding that was to undo it.
                let wanted = |effect| Reversible { is_unwanted: false, ..effect };
                started.extend(
                    carried
                        .into_iter()
                        .map(|((_, agent), effect)| ((*step, agent), wanted(effect))),
                );
                owed.retain(|seq| !matches!(history[*seq as usize - 1].fact, Fact::StepSucceeded { step, .. } if step == *from));
            }
            Fact::RunRewound { reusable, .. } => owed.extend(
                reusable.iter().filter(|reusable| reusable.has_effect).map(|reusable| reusable.seq),
            ),
            Fact::StateEntered { step: 0, .. } => {
                assert!(owed.is_empty(), "an effect was left standing, and never reached again")
            }
            Fact::UnwindStarted { step: unwound, then } => {
                for ((step, _), reversible) in &mut started {
                    let lineage: Vec<_> =
                        std::iter::successors(Some(*step), |step| parents.get(step).copied())
                            .collect();
                    let is_spared = then.spared.is_some_and(|spared| lineage.contains(&spared));
                    reversible.is_unwanted |=
                        lineage.contains(unwound) && !is_spared && *step >= then.undo_from;
                }
            }
            _ => {}
        }
    }
    for (step, reversible) in started {
        let must_be_undone =
            (reversible.is_unwanted || status != Status::Succeeded) && !reversible.may_stand;
        assert!(
            (u32::from(must_be_undone)..=1).contains(&reversible.undone),
            "{step:?}: {reversible:?}"
        );
    }
}
