# promtool test rules alerts.test.yml
#
# Each alert has a case in which it fires, and a like one in which it must not. A value lasts a minute.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: BelayNodeDown fires
    interval: 1m
    input_series:
      - {series: 'up{job="belay", instance="a"}', values: 0+0x60}
    alert_rule_test:
      - alertname: BelayNodeDown
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, job: belay, instance: a}
            exp_annotations: {summary: 'Node a does not answer scrapes'}
  - name: BelayNodeDown is quiet
    interval: 1m
    input_series:
      - {series: 'up{job="belay", instance="a"}', values: 1 0 1 0 1+0x60}
      - {series: 'up{job="other", instance="b"}', values: 0+0x60}
    alert_rule_test: [{alertname: BelayNodeDown, eval_time: 30m, exp_alerts: []}]

  - name: BelayNoNodes fires
    interval: 1m
    input_series:
      - {series: 'up{job="other", instance="b"}', values: 1+0x60}
    alert_rule_test:
      - alertname: BelayNoNodes
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: 'Prometheus knows of no Belay node'}
  - name: BelayNoNodes is quiet
    interval: 1m
    input_series:
      - {series: 'up{job="belay", instance="a"}', values: 1+0x60}
    alert_rule_test: [{alertname: BelayNoNodes, eval_time: 30m, exp_alerts: []}]

  - name: BelayNodeNotReady fires
    interval: 1m
    input_series:
      - {series: 'belay_ready{job="belay", instance="a"}', values: 0+0x60}
    alert_rule_test:
      - alertname: BelayNodeNotReady
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, job: belay, instance: a}
            exp_annotations: {summary: 'Node a has not caught up with the log, or cannot work'}
  - name: BelayNodeNotReady is quiet
    interval: 1m
    input_series:
      - {series: 'belay_ready{job="belay", instance="a"}', values: 0+0x10 1+0x50}
    alert_rule_test: [{alertname: BelayNodeNotReady, eval_time: 30m, exp_alerts: []}]

  - name: BelayKafkaUnreachable fires
    interval: 1m
    input_series:
      - {series: 'belay_kafka_unreachable{job="belay", instance="a"}', values: 1+0x60}
    alert_rule_test:
      - alertname: BelayKafkaUnreachable
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, job: belay, instance: a}
            exp_annotations: {summary: 'Node a gets no answer from Kafka'}
  - name: BelayKafkaUnreachable is quiet
    interval: 1m
    input_series:
      - {series: 'belay_kafka_unreachable{job="belay", instance="a"}', values: 0+0x60}
    alert_rule_test: [{alertname: BelayKafkaUnreachable, eval_time: 30m, exp_alerts: []}]

  - name: BelayPartitionsUnowned fires
    interval: 1m
    input_series:
      - {series: 'belay_partitions{job="belay", instance="a"}', values: 4+0x60}
      - {series: 'belay_partitions{job="belay", instance="b"}', values: 4+0x60}
      - {series: 'belay_partitions_owned{job="belay", instance="a"}', values: 2+0x60}
      - {series: 'belay_partitions_owned{job="belay", instance="b"}', values: 0+0x60}
    alert_rule_test:
      - alertname: BelayPartitionsUnowned
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, job: belay}
            exp_annotations: {summary: 'Some partitions have no orchestrator, so their runs stand still'}
  - name: BelayPartitionsUnowned is quiet
    interval: 1m
    input_series:
      - {series: 'belay_partitions{job="belay", instance="a"}', values: 4+0x60}
      - {series: 'belay_partitions{job="belay", instance="b"}', values: 4+0x60}
      - {series: 'belay_partitions_owned{job="belay", instance="a"}', values: 2+0x60}
      - {series: 'belay_partitions_owned{job="belay", instance="b"}', values: 2+0x60}
    alert_rule_test: [{alertname: BelayPartitionsUnowned, eval_time: 30m, exp_alerts: []}]

  - name: BelayCommitsSlow fires
    interval: 1m
    input_series:
      - {series: 'belay_commit_seconds_bucket{job="belay", instance="a", le="1"}', values: 0+90x60}
      - {series: 'belay_commit_seconds_bucket{job="belay", instance="a", le="2.5"}', values: 0+100x60}
      - {series: 'belay_commit_seconds_bucket{job="belay", instance="a", le="+Inf"}', values: 0+100x60}
    alert_rule_test:
      - alertname: BelayCommitsSlow
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, job: belay, instance: a}
            exp_annotations: {summary: 'Commits on a take over a second'}
  - name: BelayCommitsSlow is quiet
    interval: 1m
    input_series:
      - {series: 'belay_commit_seconds_bucket{job="belay", instance="a", le="1"}', values: 0+999x60}
      - {series: 'belay_commit_seconds_bucket{job="belay", instance="a", le="2.5"}', values: 0+1000x60}
      - {series: 'belay_commit_seconds_bucket{job="belay", instance="a", le="+Inf"}', values: 0+1000x60}
    alert_rule_test: [{alertname: BelayCommitsSlow, eval_time: 30m, exp_alerts: []}]

  - name: BelayBacklog fires
    interval: 1m
    input_series:
      - {series: 'belay_consumer_lag{job="belay", instance="a", stream="inputs", name="w"}', values: 1500+0x60}
    alert_rule_test:
      - alertname: BelayBacklog
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, job: belay, stream: inputs, name: w}
            exp_annotations: {summary: 'Over 1,000 inputs wait to be taken'}
  - name: BelayBacklog is quiet
    interval: 1m
    input_series:
      - {series: 'belay_consumer_lag{job="belay", instance="a", stream="inputs", name="w"}', values: 600+0x60}
      - {series: 'belay_consumer_lag{job="belay", instance="b", stream="inputs", name="w"}', values: 600+0x60}
    alert_rule_test: [{alertname: BelayBacklog, eval_time: 30m, exp_alerts: []}]

  - name: BelayQueueLong fires
    interval: 1m
    input_series:
      - {series: 'belay_runs_queued{job="belay", instance="a", waits_for="agent", name="x"}', values: 1500+0x60}
    alert_rule_test:
      - alertname: BelayQueueLong
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, job: belay, waits_for: agent, name: x}
            exp_annotations: {summary: 'Over 1,000 runs are queued for agent x'}
  - name: BelayQueueLong is quiet
    interval: 1m
    input_series:
      - {series: 'belay_runs_queued{job="belay", instance="a", waits_for="agent", name="x"}', values: 1500-100x15 0+0x45}
    alert_rule_test: [{alertname: BelayQueueLong, eval_time: 30m, exp_alerts: []}]

  - name: BelayRateLimitReached fires
    interval: 1m
    input_series:
      - {series: 'belay_runs_queued{job="belay", instance="a", waits_for="agent", name="x"}', values: 20+0x60}
      - {series: 'belay_rate_limit_per_second{job="belay", instance="a", agent="x"}', values: 5+0x60}
      - {series: 'belay_step_seconds_count{job="belay", instance="a", agent="x"}', values: 0+300x60}
    alert_rule_test:
      - alertname: BelayRateLimitReached
        eval_time: 50m
        exp_alerts:
          - exp_labels: {severity: warning, job: belay, agent: x}
            exp_annotations: {summary: 'Runs wait for the rate limit of x'}
  - name: BelayRateLimitReached is quiet
    interval: 1m
    input_series:
      - {series: 'belay_runs_queued{job="belay", instance="a", waits_for="agent", name="x"}', values: 20+0x60}
      - {series: 'belay_rate_limit_per_second{job="belay", instance="a", agent="x"}', values: 5+0x60}
      - {series: 'belay_step_seconds_count{job="belay", instance="a", agent="x"}', values: 0+100x60}
    alert_rule_test: [{alertname: BelayRateLimitReached, eval_time: 50m, exp_alerts: []}]

  - name: BelayPausedLong fires
    interval: 1m
    input_series:
      - {series: 'belay_paused{job="belay", instance="a", kind="agent", name="x"}', values: 1+0x90}
    alert_rule_test:
      - alertname: BelayPausedLong
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: warning, job: belay, kind: agent, name: x}
            exp_annotations: {summary: 'The agent x has been paused for an hour'}
  - name: BelayPausedLong is quiet
    interval: 1m
    input_series:
      - {series: 'belay_paused{job="belay", instance="a", kind="agent", name="x"}', values: 1+0x40 0+0x50}
    alert_rule_test: [{alertname: BelayPausedLong, eval_time: 70m, exp_alerts: []}]

  - name: BelayAgentUnserved fires
    interval: 1m
    input_series:
      - {series: 'belay_consumer_lag{job="belay", instance="a", stream="tasks", name="x"}', values: 1+0x60}
      - {series: 'belay_agent_slots{job="belay", instance="b", agent="y"}', values: 2+0x60}
    alert_rule_test:
      - alertname: BelayAgentUnserved
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, job: belay, agent: x}
            exp_annotations: {summary: 'Tasks wait for x, which no worker serves'}
  - name: BelayAgentUnserved is quiet
    interval: 1m
    input_series:
      - {series: 'belay_consumer_lag{job="belay", instance="a", stream="tasks", name="x"}', values: 1+0x60}
      - {series: 'belay_agent_slots{job="belay", instance="b", agent="x"}', values: 2+0x60}
      - {series: 'belay_consumer_lag{job="belay", instance="a", stream="tasks", name="y"}', values: 0+0x60}
    alert_rule_test: [{alertname: BelayAgentUnserved, eval_time: 30m, exp_alerts: []}]

  - name: BelayPoolSaturated fires
    interval: 1m
    input_series:
      - {series: 'belay_agent_slots_busy{job="belay", instance="a", agent="x"}', values: 2+0x60}
      - {series: 'belay_agent_slots{job="belay", instance="a", agent="x"}', values: 2+0x60}
    alert_rule_test:
      - alertname: BelayPoolSaturated
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, job: belay, agent: x}
            exp_annotations: {summary: 'Every slot of x is busy'}
  - name: BelayPoolSaturated is quiet
    interval: 1m
    input_series:
      - {series: 'belay_agent_slots_busy{job="belay", instance="a", agent="x"}', values: 2+0x60}
      - {series: 'belay_agent_slots{job="belay", instance="a", agent="x"}', values: 2+0x60}
      - {series: 'belay_agent_slots{job="belay", instance="b", agent="x"}', values: 2+0x60}
    alert_rule_test: [{alertname: BelayPoolSaturated, eval_time: 30m, exp_alerts: []}]

  - name: BelayAgentCrashing fires
    interval: 1m
    input_series:
      - {series: 'belay_agent_crashes_total{job="belay", instance="a", agent="x"}', values: 0+0x60}
      - {series: 'belay_agent_start_failures_total{job="belay", instance="a", agent="x"}', values: 0+1x60}
    alert_rule_test:
      - alertname: BelayAgentCrashing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, job: belay, agent: x}
            exp_annotations: {summary: 'Processes of x keep crashing, or do not start'}
  - name: BelayAgentCrashing is quiet
    interval: 1m
    input_series:
      - {series: 'belay_agent_crashes_total{job="belay", instance="a", agent="x"}', values: 0+0x25 1+0x30}
      - {series: 'belay_agent_start_failures_total{job="belay", instance="a", agent="x"}', values: 0+0x60}
    alert_rule_test: [{alertname: BelayAgentCrashing, eval_time: 30m, exp_alerts: []}]

  - name: BelayStepsFailing fires
    interval: 1m
    input_series:
      - {series: 'belay_step_failures_total{job="belay", instance="a", agent="x"}', values: 0+5x60}
      - {series: 'belay_step_seconds_count{job="belay", instance="a", agent="x"}', values: 0+10x60}
    alert_rule_test:
      - alertname: BelayStepsFailing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, job: belay, agent: x}
            exp_annotations: {summary: 'Over a quarter of the calls to x fail'}
  - name: BelayStepsFailing is quiet
    interval: 1m
    input_series:
      - {series: 'belay_step_failures_total{job="belay", instance="a", agent="x"}', values: 0+1x60}
      - {series: 'belay_step_seconds_count{job="belay", instance="a", agent="x"}', values: 0+10x60}
    alert_rule_test: [{alertname: BelayStepsFailing, eval_time: 30m, exp_alerts: []}]

  - name: BelayFallbacksInUse fires
    interval: 1m
    input_series:
      - {series: 'belay_recoveries_total{job="belay", instance="a", tier="stale"}', values: 0+1x60}
    alert_rule_test:
      - alertname: BelayFallbacksInUse
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, job: belay, tier: stale}
            exp_annotations: {summary: 'Steps keep ending up at the stale tier'}
  - name: BelayFallbacksInUse is quiet
    interval: 1m
    input_series:
      - {series: 'belay_recoveries_total{job="belay", instance="a", tier="retry"}', values: 0+1x60}
      - {series: 'belay_recoveries_total{job="belay", instance="a", tier="fallback"}', values: 0+0x22 1+0x30}
    alert_rule_test: [{alertname: BelayFallbacksInUse, eval_time: 30m, exp_alerts: []}]

  - name: BelayRunsFailing fires
    interval: 1m
    input_series:
      - {series: 'belay_runs_ended_total{job="belay", instance="a", workflow="w", status="failed"}', values: 0+2x60}
      - {series: 'belay_runs_ended_total{job="belay", instance="a", workflow="w", status="succeeded"}', values: 0+8x60}
    alert_rule_test:
      - alertname: BelayRunsFailing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, job: belay, workflow: w}
            exp_annotations: {summary: 'Over a tenth of the runs of w fail'}
  - name: BelayRunsFailing is quiet
    interval: 1m
    input_series:
      - {series: 'belay_runs_ended_total{job="belay", instance="a", workflow="w", status="failed"}', values: 0+1x60}
      - {series: 'belay_runs_ended_total{job="belay", instance="a", workflow="w", status="succeeded"}', values: 0+30x60}
    alert_rule_test: [{alertname: BelayRunsFailing, eval_time: 30m, exp_alerts: []}]

  - name: BelayStepInDoubt fires
    interval: 1m
    input_series:
      - {series: 'belay_attempt_errors_total{job="belay", instance="a", code="906"}', values: 0+0x25 1+0x30}
    alert_rule_test:
      - alertname: BelayStepInDoubt
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, job: belay}
            exp_annotations: {summary: 'An irreversible step may or may not have happened'}
  - name: BelayStepInDoubt fires for a node that counted it before its first scrape
    interval: 1m
    input_series:
      - {series: 'belay_attempt_errors_total{job="belay", instance="a", code="906"}', values: _x25 1+0x30}
    alert_rule_test:
      - alertname: BelayStepInDoubt
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, job: belay}
            exp_annotations: {summary: 'An irreversible step may or may not have happened'}
  - name: BelayStepInDoubt is quiet
    interval: 1m
    input_series:
      - {series: 'belay_attempt_errors_total{job="belay", instance="a", code="906"}', values: 1+0x60}
      - {series: 'belay_attempt_errors_total{job="belay", instance="a", code="903"}', values: 0+1x60}
    alert_rule_test: [{alertname: BelayStepInDoubt, eval_time: 30m, exp_alerts: []}]

  - name: BelayRequestOverdue fires
    interval: 1m
    input_series:
      - {series: 'belay_oldest_request_age_seconds{job="belay", instance="a", kind="approval"}', values: 14000+60x60}
      - {series: 'belay_oldest_request_age_seconds{job="belay", instance="b", kind="approval"}', values: 14000+60x60}
    alert_rule_test:
      - alertname: BelayRequestOverdue
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, job: belay, kind: approval}
            exp_annotations: {summary: 'An approval has waited for a person for over 4 hours'}
  - name: BelayRequestOverdue is quiet
    interval: 1m
    input_series:
      - {series: 'belay_oldest_request_age_seconds{job="belay", instance="a", kind="approval"}', values: 9000+60x60}
      - {series: 'belay_oldest_request_age_seconds{job="belay", instance="b", kind="approval"}', values: 9000+60x60}
      - {series: 'belay_oldest_request_age_seconds{job="belay", instance="a", kind="signal"}', values: 90000+0x60}
    alert_rule_test: [{alertname: BelayRequestOverdue, eval_time: 30m, exp_alerts: []}]

  - name: BelayInputsRejected fires
    interval: 1m
    input_series:
      - {series: 'belay_rejected_total{job="belay", instance="a"}', values: 0+2x60}
    alert_rule_test:
      - alertname: BelayInputsRejected
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, job: belay}
            exp_annotations: {summary: 'Over 10 inputs were rejected in 15 minutes'}
  - name: BelayInputsRejected is quiet
    interval: 1m
    input_series:
      - {series: 'belay_rejected_total{job="belay", instance="a"}', values: 0+0x25 3+0x30}
    alert_rule_test: [{alertname: BelayInputsRejected, eval_time: 30m, exp_alerts: []}]

  - name: BelayRecordsSkipped fires
    interval: 1m
    input_series:
      - {series: 'belay_unreadable_records_total{job="belay", instance="a"}', values: 0+0x25 1+0x30}
    alert_rule_test:
      - alertname: BelayRecordsSkipped
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, job: belay}
            exp_annotations: {summary: 'A task or a control could not be read, and was skipped'}
  - name: BelayRecordsSkipped is quiet
    interval: 1m
    input_series:
      - {series: 'belay_unreadable_records_total{job="belay", instance="a"}', values: 0+0x60}
    alert_rule_test: [{alertname: BelayRecordsSkipped, eval_time: 30m, exp_alerts: []}]

  - name: BelayRecordsLost fires
    interval: 1m
    input_series:
      - {series: 'belay_last_loss_timestamp_seconds{job="belay", instance="a", topic="b.w.in"}', values: _x25 1500+0x30}
    alert_rule_test:
      - alertname: BelayRecordsLost
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, job: belay, topic: b.w.in}
            exp_annotations: {summary: 'Topic b.w.in was made again, or lost records before they were read'}
  - name: BelayRecordsLost is quiet
    interval: 1m
    input_series:
      - {series: 'belay_last_loss_timestamp_seconds{job="belay", instance="a", topic="b.w.in"}', values: 60+0x90}
      - {series: 'belay_last_loss_timestamp_seconds{job="belay", instance="b"}', values: 0+0x90}
    alert_rule_test: [{alertname: BelayRecordsLost, eval_time: 70m, exp_alerts: []}]

  - name: BelayProjectsDiffer fires
    interval: 1m
    input_series:
      - {series: 'belay_project_versions{job="belay", instance="a"}', values: 1+0x10 2+0x50}
    alert_rule_test:
      - alertname: BelayProjectsDiffer
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, job: belay}
            exp_annotations: {summary: 'The nodes have different versions of the project'}
  - name: BelayProjectsDiffer is quiet
    interval: 1m
    input_series:
      - {series: 'belay_project_versions{job="belay", instance="a"}', values: 1+0x20 2+0x30}
    alert_rule_test: [{alertname: BelayProjectsDiffer, eval_time: 30m, exp_alerts: []}]

  - name: BelayAlertsUndelivered fires
    interval: 1m
    input_series:
      - {series: 'belay_alerts_total{job="belay", instance="a", channel="c", outcome="retried"}', values: 0+1x60}
      - {series: 'belay_alerts_total{job="belay", instance="a", channel="c", outcome="delivered"}', values: 7+0x60}
    alert_rule_test:
      - alertname: BelayAlertsUndelivered
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, job: belay, channel: c}
            exp_annotations: {summary: 'Nothing gets through to the alert channel c'}
  - name: BelayAlertsUndelivered is quiet
    interval: 1m
    input_series:
      - {series: 'belay_alerts_total{job="belay", instance="a", channel="c", outcome="retried"}', values: 0+1x60}
      - {series: 'belay_alerts_total{job="belay", instance="a", channel="c", outcome="delivered"}', values: 0+1x60}
    alert_rule_test: [{alertname: BelayAlertsUndelivered, eval_time: 30m, exp_alerts: []}]

  - name: BelayRetentionFailing fires
    interval: 1m
    input_series:
      - {series: 'belay_retention_failures_total{job="belay", instance="a"}', values: 0+1x60}
    alert_rule_test:
      - alertname: BelayRetentionFailing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, job: belay}
            exp_annotations: {summary: 'Ended runs cannot be archived or deleted'}
  - name: BelayRetentionFailing is quiet
    interval: 1m
    input_series:
      - {series: 'belay_retention_failures_total{job="belay", instance="a"}', values: 0+0x25 1+0x30}
    alert_rule_test: [{alertname: BelayRetentionFailing, eval_time: 30m, exp_alerts: []}]

  - name: BelayScheduleOverdue fires
    interval: 1m
    input_series:
      - {series: 'belay_schedule_overdue_seconds{job="belay", instance="a", workflow="w", trigger="t"}', values: 0+60x60}
    alert_rule_test:
      - alertname: BelayScheduleOverdue
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, job: belay, workflow: w, trigger: t}
            exp_annotations: {summary: 'Schedule t of w has not started its run'}
  - name: BelayScheduleOverdue is quiet
    interval: 1m
    input_series:
      - {series: 'belay_schedule_overdue_seconds{job="belay", instance="a", workflow="w", trigger="t"}', values: 0+60x60}
      - {series: 'belay_schedule_overdue_seconds{job="belay", instance="b", workflow="w", trigger="t"}', values: 0+0x60}
    alert_rule_test: [{alertname: BelayScheduleOverdue, eval_time: 30m, exp_alerts: []}]

  - name: BelayTriggerDown fires
    interval: 1m
    input_series:
      - {series: 'belay_trigger_down{job="belay", instance="a", workflow="w", trigger="t"}', values: 1+0x60}
    alert_rule_test:
      - alertname: BelayTriggerDown
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, job: belay, workflow: w, trigger: t}
            exp_annotations: {summary: 'Trigger t of w cannot do its work'}
  - name: BelayTriggerDown is quiet
    interval: 1m
    input_series:
      - {series: 'belay_trigger_down{job="belay", instance="a", workflow="w", trigger="t"}', values: 0+0x24 1+0x35}
    alert_rule_test: [{alertname: BelayTriggerDown, eval_time: 30m, exp_alerts: []}]

  - name: BelayTriggerStuck fires
    interval: 1m
    input_series:
      - {series: 'belay_trigger_lag{job="belay", instance="a", workflow="w", trigger="t"}', values: 5+0x60}
    alert_rule_test:
      - alertname: BelayTriggerStuck
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, job: belay, workflow: w, trigger: t}
            exp_annotations: {summary: 'Trigger t of w takes none of its waiting records'}
  - name: BelayTriggerStuck is quiet
    interval: 1m
    input_series:
      - {series: 'belay_trigger_lag{job="belay", instance="a", workflow="w", trigger="t"}', values: 5+0x60}
      - {series: 'belay_triggered_total{job="belay", instance="b", workflow="w", trigger="t", outcome="sent"}', values: 0+9x60}
    alert_rule_test: [{alertname: BelayTriggerStuck, eval_time: 30m, exp_alerts: []}]

  - name: BelaySchemaRegistryDown fires
    interval: 1m
    input_series:
      - {series: 'belay_schema_registry_down{job="belay", instance="a"}', values: 1+0x60}
    alert_rule_test:
      - alertname: BelaySchemaRegistryDown
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, job: belay}
            exp_annotations: {summary: 'Records wait for the Schema Registry'}
  - name: BelaySchemaRegistryDown is quiet
    interval: 1m
    input_series:
      - {series: 'belay_schema_registry_down{job="belay", instance="a"}', values: 0+0x27 1+0x30}
    alert_rule_test: [{alertname: BelaySchemaRegistryDown, eval_time: 30m, exp_alerts: []}]

  - name: BelaySensorSourceDown fires
    interval: 1m
    input_series:
      - {series: 'belay_sensor_source_down{job="belay", instance="a", source="mqtt.g"}', values: 1+0x60}
      - {series: 'belay_sensor_source_down{job="belay", instance="b"}', values: 0+0x60}
    alert_rule_test:
      - alertname: BelaySensorSourceDown
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, job: belay, source: mqtt.g}
            exp_annotations: {summary: 'Readings from mqtt.g are not being recorded'}
  - name: BelaySensorSourceDown is quiet
    interval: 1m
    input_series:
      - {series: 'belay_sensor_source_down{job="belay", instance="a", source="mqtt.g"}', values: 1+0x60}
      - {series: 'belay_sensor_source_down{job="belay", instance="b", source="mqtt.g"}', values: 0+0x60}
    alert_rule_test: [{alertname: BelaySensorSourceDown, eval_time: 30m, exp_alerts: []}]

  - name: BelayModelSpendHigh fires
    interval: 1m
    input_series:
      - {series: 'belay_model_cost_millionths_total{job="belay", instance="a", model="m"}', values: 0+500000x60}
    alert_rule_test:
      - alertname: BelayModelSpendHigh
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, job: belay}
            exp_annotations: {summary: 'Models have cost over 10 in an hour'}
  - name: BelayModelSpendHigh is quiet
    interval: 1m
    input_series:
      - {series: 'belay_model_cost_millionths_total{job="belay", instance="a", model="m"}', values: 0+100000x60}
    alert_rule_test: [{alertname: BelayModelSpendHigh, eval_time: 30m, exp_alerts: []}]

  - name: BelaySpansLost fires
    interval: 1m
    input_series:
      - {series: 'belay_spans_made_total{job="belay", instance="a"}', values: 0+100x60}
      - {series: 'belay_spans_exported_total{job="belay", instance="a"}', values: 0+0x60}
    alert_rule_test:
      - alertname: BelaySpansLost
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, job: belay, instance: a}
            exp_annotations: {summary: 'Spans from a do not reach the collector'}
  - name: BelaySpansLost is quiet
    interval: 1m
    input_series:
      - {series: 'belay_spans_made_total{job="belay", instance="a"}', values: 0+100x60}
      - {series: 'belay_spans_exported_total{job="belay", instance="a"}', values: 0+100x60}
      - {series: 'belay_spans_made_total{job="belay", instance="b"}', values: 0+0x60}
      - {series: 'belay_spans_exported_total{job="belay", instance="b"}', values: 0+0x60}
    alert_rule_test: [{alertname: BelaySpansLost, eval_time: 30m, exp_alerts: []}]
