apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - classrevisions.topologist.dev.yaml
  - clusterhistories.topologist.dev.yaml
  - replacementrules.topologist.dev.yaml
  - rolloutpolicies.topologist.dev.yaml
