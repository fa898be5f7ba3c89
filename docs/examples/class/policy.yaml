apiVersion: topologist.dev/v1alpha1
kind: RolloutPolicy
metadata:
  name: standard
spec:
  classes: [standard]
  paces: [Class, Cluster]  # Upgrades go through the waves too.
  waves:
    - {name: dev, selector: {matchLabels: {stage: dev}}}
    - {name: staging, selector: {matchLabels: {stage: staging}}}
    - {name: prod, selector: {matchLabels: {stage: prod}}}
  maxConcurrent: 1
  soak: 30m
