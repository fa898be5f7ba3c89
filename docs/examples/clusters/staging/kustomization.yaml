apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: fleet
resources:
  - ../../class
  - staging.yaml
patches:
  - path: version.yaml
    target: {group: cluster.x-k8s.io, kind: Cluster}
