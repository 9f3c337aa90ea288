# Scales the workers by the work that there is. Needs KEDA and the Prometheus Operator.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base, scraping.yaml, scaling.yaml]

# KEDA makes its own.
patches:
  - patch: |
      $patch: delete
      apiVersion: autoscaling/v2
      kind: HorizontalPodAutoscaler
      metadata: {name: belay-worker}
