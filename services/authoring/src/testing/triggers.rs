//! Sets off a workflow's triggers in a test case.

use belay_core::schedule::Firing;
use belay_core::trigger::TopicRecord;
use belay_core::{Command, Delivery};
use belay_protocol::{Json, StepError};
use belay_spec::suggest::choose_among;
use belay_spec::trigger::{Triggers, read_time};
use belay_spec::{Plan, TriggerEvent};

/// What a trigger makes of a record or a time: a command, nothing, or a rejection.
pub(super) type Triggered = Result<Option<Delivery>, StepError>;

/// Sets off a trigger. `number` tells the records of one case apart. The error is a mistake in the
/// case itself.
pub(super) fn set_off(
    event: &TriggerEvent,
    number: usize,
    triggers: &Triggers,
    plan: &Plan,
) -> Result<Triggered, String> {
    let name = &event.name;
    if let Some(schedule) = triggers.schedules.iter().find(|it| it.name == *name) {
        let from_ms = event.at.as_deref().and_then(read_time);
        let at_ms = from_ms.and_then(|from_ms| schedule.calendar.next_after(from_ms - 1));
        let at_ms = at_ms.ok_or("a schedule needs `at`, a time such as 2027-03-28T00:00:00Z")?;
        let start = Firing::of(schedule, plan, at_ms).start;
        return Ok(start.map(|(to, start)| Some(Delivery { to, command: Command::Start(start) })));
    }
    let trigger = triggers.topics.iter().find(|it| it.name == *name).ok_or_else(|| {
        let of_topics = triggers.topics.iter().map(|it| it.name.as_str());
        let known = of_topics.chain(triggers.schedules.iter().map(|it| it.name.as_str()));
        format!("there is no trigger `{name}`; {}", choose_among(name, known))
    })?;
    let record = TopicRecord {
        value: event.value.clone().into(),
        key: event.key.clone().into(),
        headers: Json::of(&event.headers),
        source: format!("{}[0]@{number}", trigger.topic),
        topic_id: String::new(),
    };
    Ok(record.command(trigger, plan))
}
