//! The topics that an intake reads, and what it makes of each one's records.

use std::sync::Arc;

use belay_core::trigger::TopicRecord;
use belay_core::{Command, Delivery};
use belay_orchestrator::Envelope;
use belay_protocol::Json;
use belay_protocol::text::MASK;
use belay_spec::trigger::{TopicTrigger, Triggers};
use belay_spec::{Plan, ReadFrom};
use belay_telemetry::IntakeSpan;
use rdkafka::Message;

use super::admit::{Admission, Admitted, admit, trace};
use super::decode::{self, NotYet};
use crate::registry::TriggerStart;
use crate::rejection::MAX_ORIGINAL_BYTES;
use crate::{Cluster, SchemaRegistry, group};

/// A topic as one workflow reads it, and as it was when its reader was created.
pub(super) struct InputTopic {
    pub name: String,
    pub plan: Arc<Plan>,
    /// The consumer group that has the workflow's offsets in it, without the namespace.
    pub group: String,
    /// How many times the topic is known to have been recreated.
    pub generation: u32,
    /// The ids of this topic and of the topics that hold its inputs until they are runs.
    pub ids: Vec<String>,
    /// The workflow's triggers. Its own input topic has none, since each record there is an input.
    triggers: Option<Arc<Triggers>>,
    /// The first offset and the end of each partition when the triggers began.
    began_at: Vec<(i64, i64)>,
}

impl InputTopic {
    /// Describes a workflow's own input topic.
    pub fn of_inputs(cluster: &Cluster, plan: &Arc<Plan>) -> Self {
        let name = cluster.name(&format!("{}.in", plan.workflow()));
        let identity = cluster.topics.identity(&name).unwrap_or_default();
        Self {
            name,
            plan: plan.clone(),
            group: super::GROUP.to_owned(),
            generation: identity.generation,
            ids: cluster.intake_ids(identity.id),
            triggers: None,
            began_at: Vec::new(),
        }
    }

    /// Describes a topic that a workflow's triggers read. All of a topic that was made after they
    /// began is new to them.
    pub fn of_triggers(
        cluster: &Cluster,
        plan: &Arc<Plan>,
        triggers: &Arc<Triggers>,
        (name, id): (String, String),
        start: TriggerStart,
    ) -> Self {
        let is_same = start.topic_id == id;
        Self {
            name,
            plan: plan.clone(),
            group: Cluster::triggers_group(plan.workflow()),
            generation: u32::from(!is_same && !start.topic_id.is_empty()),
            ids: cluster.intake_ids(id),
            triggers: Some(triggers.clone()),
            began_at: if is_same { start.offsets } else { Vec::new() },
        }
    }

    /// Whether the topics that Belay keeps track of still have the ids that this has for them.
    pub fn is_current(&self, cluster: &Cluster) -> bool {
        let id = if self.triggers.is_some() {
            self.ids[0].clone()
        } else {
            cluster.topics.id(&self.name)
        };
        self.ids == cluster.intake_ids(id)
    }

    /// Returns the first offset of a partition that is of any use.
    pub fn start(&self, partition: i32) -> i64 {
        self.triggers().map(|trigger| self.start_of(trigger, partition)).min().unwrap_or(0)
    }

    pub fn admit(
        &self,
        record: &impl Message,
        registry: Option<&SchemaRegistry>,
    ) -> Result<Vec<Admitted>, NotYet> {
        if self.triggers.is_none() {
            return Ok(vec![admit(&self.plan, self.generation, record, registry)?]);
        }
        let is_due = |it: &&TopicTrigger| record.offset() >= self.start_of(it, record.partition());
        let triggers: Vec<_> = self.triggers().filter(is_due).collect();
        let value = record.payload().map(|_| decode::value_bytes(record, registry)).transpose()?;
        let value = value.unwrap_or(Ok(b"null".into()));
        // A key in some other binary form harms no trigger that ignores it.
        let reads_key = triggers.iter().any(|trigger| trigger.reads("key"));
        let key = if reads_key { decode::key(record, registry)? } else { Ok(Json::null()) };
        let source = group::location(record);
        let original = self.shown(value.as_deref().unwrap_or(record.payload().unwrap_or_default()));
        let decoded = value.as_deref().map_err(Clone::clone).and_then(|bytes| {
            Ok(TopicRecord {
                value: decode::parse(bytes)?.1,
                key: key?,
                headers: decode::headers(record),
                source: source.clone(),
                topic_id: self.ids[0].clone(),
            })
        });
        Ok(match decoded {
            Ok(decoded) => (triggers.into_iter())
                .map(|trigger| Admitted {
                    trigger: Some(trigger.name.clone()),
                    ..self.apply(trigger, record, &decoded, original)
                })
                .collect(),
            Err(error) => {
                let trigger = triggers.first().map(|it| it.name.clone());
                vec![Admitted {
                    trigger,
                    ..Admitted::rejected(source, error, original.unwrap_or(MASK.as_bytes()))
                }]
            }
        })
    }

    fn apply(
        &self,
        trigger: &TopicTrigger,
        record: &impl Message,
        decoded: &TopicRecord,
        original: Option<&[u8]>,
    ) -> Admitted {
        let began = IntakeSpan::now();
        let Delivery { to, mut command } = match decoded.command(trigger, &self.plan) {
            Ok(Some(delivery)) => delivery,
            Ok(None) => return Admitted::new(Admission::Skipped),
            Err(error) => {
                return Admitted::rejected(
                    decoded.source.clone(),
                    error,
                    original.unwrap_or(MASK.as_bytes()),
                );
            }
        };
        let mut span = None;
        if let Command::Start(start) = &mut command {
            (start.trace, span) = trace(&self.plan, record, began, Ok(&to));
        }
        let original = original.filter(|bytes| bytes.len() <= MAX_ORIGINAL_BYTES);
        let envelope = Envelope {
            original: original.map(|bytes| String::from_utf8_lossy(bytes).into_owned()),
            source: (!trigger.starts_runs()).then(|| decoded.source.clone()),
            ..Envelope::new(to, command)
        };
        let envelope = envelope.by_way_of_key(&self.plan);
        Admitted { span, ..Admitted::new(Admission::Command(Box::new(envelope))) }
    }

    /// `sensitive` points into a run's input and not into a record, so with any secrets at all the
    /// whole record is withheld from `rejected`.
    fn shown<'a>(&self, record: &'a [u8]) -> Option<&'a [u8]> {
        self.plan.sensitive().is_empty().then_some(record)
    }

    fn triggers(&self) -> impl Iterator<Item = &TopicTrigger> {
        self.triggers.iter().flat_map(|triggers| triggers.on(&self.name))
    }

    fn start_of(&self, trigger: &TopicTrigger, partition: i32) -> i64 {
        let (first, end) = self.began_at.get(partition as usize).copied().unwrap_or_default();
        if trigger.from == ReadFrom::Beginning { first } else { end }
    }
}
