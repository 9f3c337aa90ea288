apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: belay-orchestrator
spec:
  # Past the log's `partitions`, more only answer the API.
  replicas: 2
  serviceName: belay
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: belay, app.kubernetes.io/component: orchestrator}
  template:
    metadata:
      labels: {app.kubernetes.io/name: belay, app.kubernetes.io/component: orchestrator}
    spec:
      automountServiceAccountToken: false
      # Or the service `belay` would set variables that begin with BELAY_.
      enableServiceLinks: false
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
            matchLabels: {app.kubernetes.io/name: belay, app.kubernetes.io/component: orchestrator}
      containers:
        - name: belay
          image: belay
          args: [serve, --kafka, $(BROKERS), --roles, "orchestrator,api", --listen, "0.0.0.0:7700"]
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
            limits: {memory: 2Gi}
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
  # Only a copy of the log, but one that saves reading it all again at each start.
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: belay
spec:
  selector: {app.kubernetes.io/name: belay, app.kubernetes.io/component: orchestrator}
  ports:
    - {name: http, port: 7700, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: belay-orchestrator
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: belay, app.kubernetes.io/component: orchestrator}
