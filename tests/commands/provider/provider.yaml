apiVersion: operator.cluster.x-k8s.io/v1alpha2
kind: InfrastructureProvider
metadata:
  name: capx
spec:
  version: v1.0.0
  manager:
    verbosity: 4
    syncPeriod: 5m
    featureGates:
      Edge: true
  deployment:
    replicas: 2
    tolerations:
    - {key: dedicated, operator: Exists}
    containers:
    - name: manager
      imageUrl: mirror.example.com:5000/capx:v1
      resources:
        limits: {memory: 1Gi}
  additionalDeployments:
    cloud-operator:
      deployment:
        containers:
        - name: operator
          args:
            --crd-pattern: network.example.com/*
