apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: dev
  labels:
    stage: dev
spec:
  topology:
    classRef:
      name: standard
    controlPlane:
      replicas: 1
    workers:
      machineDeployments:
        - {name: general, class: general, replicas: 1}
    variables:
      - {name: image, value: ubuntu-24.04}
