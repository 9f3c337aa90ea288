apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: belay-worker
spec:
  scaleTargetRef: {name: belay-worker}
  # Not zero, since a worker also records the sensors.
  minReplicaCount: 2
  # No more than `task_partitions` can serve one agent.
  maxReplicaCount: 8
  triggers:
    # How many workers the busiest agent could fill, with the calls in hand and those that wait.
    # More workers would not help the calls that a pause or a rate limit holds.
    - type: prometheus
      metadata:
        serverAddress: http://prometheus-operated.monitoring:9090
        threshold: "0.8"
        query: |
          max(
            (
              sum by (agent) (avg_over_time(belay_agent_slots_busy{job="belay"}[1m]))
              + max by (agent) (label_replace(belay_consumer_lag{job="belay", stream="tasks"}, "agent", "$1", "name", "(.*)"))
              + max by (agent) (label_replace(
                  max by (name) (belay_runs_queued{job="belay", waits_for="agent"})
                    * (max by (name) (belay_paused{job="belay", kind="agent"}) == bool 0),
                  "agent", "$1", "name", "(.*)"))
                * (max by (agent) (belay_rate_limit_per_second{job="belay"}) == bool 0)
            )
            / max by (agent) (belay_agent_slots{job="belay"} > 0)
          )
