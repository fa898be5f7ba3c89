apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: prod-eu
  labels:
    stage: prod
spec:
  topology:
    classRef:
      name: standard
    controlPlane:
      replicas: 3
    workers:
      machineDeployments:
        - {name: general, class: general, replicas: 6}
    variables:
      - {name: image, value: ubuntu-24.04}
