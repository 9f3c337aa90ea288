//! The project's triggers, and how far each has come.

use anyhow::Result;
use belay_core::schedule::ScheduleState;
use belay_kafka::TopicProgress;
use belay_orchestrator::now_ms;
use belay_protocol::Millis;
use belay_spec::Missed;
use belay_spec::trigger::{Schedule, TopicTrigger, TriggerAction};
use metrics::gauge;
use schemars::JsonSchema;
use serde::Serialize;

use super::Node;

/// A trigger on a topic or a schedule, with its state. The other kind's fields are null.
#[derive(Default, Serialize, JsonSchema)]
#[schemars(rename = "Trigger")]
pub struct TriggerView {
    pub workflow: String,
    name: String,
    action: TriggerEffect,
    topic: Option<String>,
    /// How many of the topic's records the workflow has not read. It is null if that is not known.
    lag: Option<i64>,
    cron: Option<String>,
    timezone: Option<String>,
    missed: Option<Missed>,
    /// The schedule's next time. It is in the past while no orchestrator has run it.
    next_at_ms: Option<Millis>,
    /// The latest time that the schedule ran, or when a record of the topic was last read.
    last_at_ms: Option<Millis>,
    /// The run that the schedule's latest time started.
    last_run_id: Option<String>,
    /// Why the topic cannot be read, or why the latest time started no run.
    problem: Option<String>,
}

/// What a trigger does to a run.
#[derive(Default, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum TriggerEffect {
    #[default]
    Start,
    Signal,
    Amend,
}

impl Node {
    /// Lists the project's triggers. It asks the brokers about their topics, and so may block.
    pub fn triggers(&self) -> Result<Vec<TriggerView>> {
        let mut views = self.schedule_views()?;
        let of_registry = self.backend.schema_registry_problem();
        views.extend(self.topic_views().into_iter().map(|view| {
            let waits = of_registry.clone().filter(|_| view.lag > Some(0));
            TriggerView { problem: view.problem.or(waits), ..view }
        }));
        views.sort_by(|a, b| (&a.workflow, &a.name).cmp(&(&b.workflow, &b.name)));
        Ok(views)
    }

    pub(super) fn update_schedule_gauges(&self) -> Result<()> {
        for view in self.schedule_views()? {
            let overdue_ms = view.next_at_ms.map_or(0, |at_ms| (now_ms() - at_ms).max(0));
            gauge!("belay_schedule_overdue_seconds", &view.labels()).set(overdue_ms as f64 / 1e3);
            gauge!("belay_trigger_down", &view.labels()).set(f64::from(view.problem.is_some()));
        }
        Ok(())
    }

    pub(super) fn update_topic_trigger_gauges(&self) {
        let is_down = self.backend.schema_registry_problem().is_some();
        gauge!("belay_schema_registry_down").set(f64::from(is_down));
        for view in self.topic_views() {
            gauge!("belay_trigger_down", &view.labels()).set(f64::from(view.problem.is_some()));
            view.lag
                .iter()
                .for_each(|lag| gauge!("belay_trigger_lag", &view.labels()).set(*lag as f64));
        }
    }

    fn schedule_views(&self) -> Result<Vec<TriggerView>> {
        let mut views = Vec::new();
        let states = self.store().schedule_states()?;
        for (workflow, triggers) in &self.project().catalog.triggers {
            let id = ScheduleState::id_of(workflow);
            let state = states.iter().find(|it| it.id == id).cloned().unwrap_or_default();
            let all = &triggers.schedules;
            views.extend(all.iter().map(|it| TriggerView::of_schedule(workflow, it, all, &state)));
        }
        Ok(views)
    }

    fn topic_views(&self) -> Vec<TriggerView> {
        let project = self.project();
        let all = project.catalog.triggers.iter();
        let all: Vec<_> =
            all.flat_map(|(name, it)| it.topics.iter().map(move |it| (name, it))).collect();
        let progress =
            if all.is_empty() { Ok(Vec::new()) } else { self.backend.trigger_progress() };
        let progress = progress.map_err(|cause| format!("the brokers do not answer: {cause:#}"));
        all.into_iter()
            .map(|(workflow, it)| TriggerView::of_topic(workflow, it, &progress))
            .collect()
    }
}

impl TriggerView {
    fn of_schedule(
        workflow: &str,
        schedule: &Schedule,
        all: &[Schedule],
        state: &ScheduleState,
    ) -> Self {
        let progress = state.progress_of(schedule, all);
        let (last_at_ms, last) = progress.and_then(|it| it.last.clone()).unzip();
        Self {
            workflow: workflow.to_owned(),
            name: schedule.name.clone(),
            cron: Some(schedule.calendar.line().to_owned()),
            timezone: Some(schedule.calendar.zone().to_owned()),
            missed: Some(schedule.missed),
            next_at_ms: schedule
                .calendar
                .next_after(progress.map_or_else(now_ms, |it| it.through_ms)),
            last_at_ms,
            last_run_id: last.clone().and_then(Result::ok),
            problem: last.and_then(Result::err).map(|error| error.message),
            ..Self::default()
        }
    }

    fn of_topic(
        workflow: &str,
        trigger: &TopicTrigger,
        all: &Result<Vec<TopicProgress>, String>,
    ) -> Self {
        let progress =
            all.iter().flatten().find(|it| it.workflow == workflow && it.topic == trigger.topic);
        Self {
            workflow: workflow.to_owned(),
            name: trigger.name.clone(),
            action: match trigger.action {
                TriggerAction::Start { .. } => TriggerEffect::Start,
                TriggerAction::Signal { .. } => TriggerEffect::Signal,
                TriggerAction::Amend { .. } => TriggerEffect::Amend,
            },
            topic: Some(trigger.topic.clone()),
            lag: progress.filter(|it| it.problem.is_none()).map(|it| it.lag),
            last_at_ms: progress.and_then(|it| it.last_read_ms),
            problem: all.as_ref().err().or(progress.and_then(|it| it.problem.as_ref())).cloned(),
            ..Self::default()
        }
    }

    fn labels(&self) -> [(&'static str, String); 2] {
        [("workflow", self.workflow.clone()), ("trigger", self.name.clone())]
    }
}
