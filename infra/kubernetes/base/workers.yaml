apiVersion: apps/v1
kind: Deployment
metadata:
  name: belay-worker
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: belay, app.kubernetes.io/component: worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: belay, app.kubernetes.io/component: worker}
    spec:
      automountServiceAccountToken: false
      # Or the service `belay` would set variables that begin with BELAY_.
      enableServiceLinks: false
      # Longer than the timeout of any irreversible agent, whose call is waited for.
      terminationGracePeriodSeconds: 120
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: belay, app.kubernetes.io/component: worker}
      containers:
        - name: belay
          image: belay
          args: [serve, --kafka, $(BROKERS), --roles, "worker", --listen, "0.0.0.0:7700"]
          envFrom:
            - configMapRef: {name: belay}
            # For what the project reads from variables: the Kafka password, keys of models.
            - secretRef: {name: belay-env, optional: true}
          env:
            - {name: BELAY_TOKENS_FILE, value: /run/belay/tokens.toml}
          ports:
            - {name: http, containerPort: 7700}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: temporary, mountPath: /tmp}
            - {name: tokens, mountPath: /run/belay, readOnly: true}
      volumes:
        - {name: temporary, emptyDir: {}}
        - {name: tokens, secret: {secretName: belay-tokens}}
        - {name: data, emptyDir: {}}
---
# For agents that compute. For those that wait on a service or a model, use ../by-backlog.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: belay-worker
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: belay-worker}
  minReplicas: 2
  # No more than `task_partitions` can serve one agent.
  maxReplicas: 8
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 70}
