apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - templates.yaml
  - class.yaml
  - policy.yaml
