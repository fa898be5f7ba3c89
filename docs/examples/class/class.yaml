apiVersion: cluster.x-k8s.io/v1beta2
kind: ClusterClass
metadata:
  name: standard
spec:
  infrastructure:
    templateRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta2, kind: ExampleClusterTemplate, name: standard}
  controlPlane:
    templateRef: {apiVersion: controlplane.cluster.x-k8s.io/v1beta2, kind: ExampleControlPlaneTemplate, name: standard}
    machineInfrastructure:
      templateRef:
        {apiVersion: infrastructure.cluster.x-k8s.io/v1beta2, kind: ExampleMachineTemplate, name: standard-control-plane}
  workers:
    machineDeployments:
      - class: general
        bootstrap:
          templateRef:
            {apiVersion: bootstrap.cluster.x-k8s.io/v1beta2, kind: ExampleConfigTemplate, name: standard-worker}
        infrastructure:
          templateRef:
            {apiVersion: infrastructure.cluster.x-k8s.io/v1beta2, kind: ExampleMachineTemplate, name: standard-worker}
  variables:
    - name: image
      required: true
      schema:
        openAPIV3Schema:
          type: string
          pattern: ^ubuntu-
          example: ubuntu-24.04
          x-metadata:
            annotations:
              topologist.dev/safe-to-show: "true"  # A plan prints its values.
    - name: proxy
      required: false
      schema:
        openAPIV3Schema:
          type: string
          description: The workers' HTTPS proxy. It may hold a password, so a plan masks it.
          example: http://proxy.example.com:3128
  patches:
    - name: image
      definitions:
        - selector:
            apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
            kind: ExampleMachineTemplate
            matchResources: {controlPlane: true, machineDeploymentClass: {names: [general]}}
          jsonPatches:
            - {op: add, path: /spec/template/spec/image, valueFrom: {variable: image}}
    - name: proxy
      enabledIf: "{{ if .proxy }}true{{ end }}"
      definitions:
        - selector:
            apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
            kind: ExampleConfigTemplate
            matchResources: {machineDeploymentClass: {names: [general]}}
          jsonPatches:
            - op: add
              path: /spec/template/spec/files
              valueFrom:
                template: |
                  - path: /etc/environment
                    content: {{ printf "HTTPS_PROXY=%s" .proxy | quote }}
