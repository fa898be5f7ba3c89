# The Kubernetes version of every Cluster in staging.
- op: add
  path: /spec/topology/version
  value: v1.34.0
