# The Kubernetes version of every Cluster in dev.
- op: add
  path: /spec/topology/version
  value: v1.34.0
