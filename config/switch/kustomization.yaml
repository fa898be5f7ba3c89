# For Cluster API's core components, not for topologist's: see docs/reference/handover.md.
# The gate and the webhook entries go off together. With the gate off, those entries would refuse every topology.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
- path: mutating-off.yaml
- path: validating-off.yaml
- path: gate-off.yaml
  target:
    kind: Deployment
    name: capi-controller-manager
