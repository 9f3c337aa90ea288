# Needs Kafka, and the secret `belay-tokens`; see docs/operations.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [orchestrators.yaml, workers.yaml]

# Yours, with your project in /project.
images:
  - {name: belay, newName: registry.example/belay, newTag: 0.2.0}

configMapGenerator:
  - name: belay
    literals:
      - BROKERS=kafka:9092
      # Set it to export traces.
      - OTEL_EXPORTER_OTLP_ENDPOINT=
