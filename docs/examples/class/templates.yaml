apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: ExampleClusterTemplate
metadata: {name: standard}
spec:
  template:
    spec:
      region: north
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: ExampleControlPlaneTemplate
metadata: {name: standard}
spec:
  template:
    spec:
      apiServerArgs:
        - {name: audit-log-maxage, value: "30"}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: ExampleMachineTemplate
metadata: {name: standard-control-plane}
spec:
  template:
    spec:
      size: medium
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: ExampleMachineTemplate
metadata: {name: standard-worker}
spec:
  template:
    spec:
      size: large
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: ExampleConfigTemplate
metadata: {name: standard-worker}
spec:
  template:
    spec:
      commands: [swapoff -a]
