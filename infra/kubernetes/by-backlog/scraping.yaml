apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: belay
spec:
  # So the job is `belay`.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {app.kubernetes.io/name: belay}
  podMetricsEndpoints:
    - port: http
      interval: 15s
      authorization:
        credentials: {name: belay-tokens, key: viewer}
