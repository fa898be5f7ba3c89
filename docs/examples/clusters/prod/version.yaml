# The Kubernetes version of every Cluster in prod.
- op: add
  path: /spec/topology/version
  value: v1.33.4
