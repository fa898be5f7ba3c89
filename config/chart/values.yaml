# docs/reference/deployment.md describes each value. After an edit to this chart, run hack/manifests.

# Install the observer, which only compares, in place of the controller.
observe: false

# Where Cluster API's core manager runs.
coreNamespace: capi-system

image:
  repository: topologist
  tag: ""  # The chart's appVersion.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

replicas: 2
featureGates: {}  # RuntimeSDK: true
extraArgs: {}  # sync-period: 5m
env: {}  # HTTPS_PROXY: http://proxy.example.com:3128

# Room for 5,000 Clusters and their Machines: docs/performance.md has the measurements.
# There is no CPU limit: it uses one core at most, and throttling would delay admission and the Lease.
resources:
  requests:
    cpu: 200m
    memory: 512Mi
  limits:
    memory: 1Gi

podLabels: {}
podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
affinity: {}
tolerations:
  - key: node-role.kubernetes.io/control-plane
    effect: NoSchedule

webhooks:
  # With false, the webhooks are served but the API server is not told to call them.
  register: true

rbac:
  kubeconfigSecrets: []  # - {namespace: fleet, clusters: [east, west]}
  caSecrets: []  # - {namespace: extensions, name: vendor-ca}
  extraRules: []

monitoring:
  # Needs the Prometheus Operator's CRDs.
  enabled: false
  labels: {}
