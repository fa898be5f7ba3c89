apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "topologist.metadata" (list . "") | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "topologist.clusterMetadata" (list . "") | nindent 2 }}
rules:
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [list, watch]
  - apiGroups: [cluster.x-k8s.io]
    resources: [clusterclasses, clusters, machinedeployments, machinehealthchecks, machinepools, machinesets]
    verbs: [get, list, watch]
  - apiGroups: [cluster.x-k8s.io]
    resources: [machines]
    verbs: [list, watch]
  # To check who asks for metrics.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  {{- if .Values.observe }}
  - apiGroups: [cluster.x-k8s.io]
    resources: [machinedeployments, machinehealthchecks, machinepools]
    verbs: [patch]
  - apiGroups: [bootstrap.cluster.x-k8s.io, controlplane.cluster.x-k8s.io, infrastructure.cluster.x-k8s.io]
    resources: ["*"]
    verbs: [get, list, watch, patch]
  - apiGroups: [topologist.dev]
    resources: [classrevisions, replacementrules, rolloutpolicies]
    verbs: [get, list, watch]
  {{- else }}
  - apiGroups: [cluster.x-k8s.io]
    resources: [clusterclasses, clusterclasses/status, clusters, clusters/status, machinesets]
    verbs: [patch]
  # Where owner references are enforced, changing an object's owners takes the right to delete it.
  - apiGroups: [cluster.x-k8s.io]
    resources: [machinedeployments, machinehealthchecks, machinepools]
    verbs: [create, patch, delete]
  - apiGroups: [bootstrap.cluster.x-k8s.io, controlplane.cluster.x-k8s.io, infrastructure.cluster.x-k8s.io]
    resources: ["*"]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [topologist.dev]
    resources: [classrevisions, rolloutpolicies, rolloutpolicies/status]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [topologist.dev]
    resources: [clusterhistories]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [topologist.dev]
    resources: [replacementrules]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  # To check the fence, behind which it reconciles the Clusters that were handed over one at a time.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    verbs: [list, watch]
  # To migrate stored ClusterClasses, which Cluster API's manager does only with its gate on.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [clusterclasses.cluster.x-k8s.io]
    verbs: [get]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions/status]
    resourceNames: [clusterclasses.cluster.x-k8s.io]
    verbs: [patch]
  {{- end }}
  {{- with (.Values.rbac).extraRules }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "topologist.clusterMetadata" (list . "") | nindent 2 }}
{{ include "topologist.binding" (list . "ClusterRole" "") }}
---
# What providers with API groups of their own grant to Cluster API's manager.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "topologist.clusterMetadata" (list . "-providers") | nindent 2 }}
aggregationRule:
  clusterRoleSelectors:
    - matchLabels:
        cluster.x-k8s.io/aggregate-to-manager: "true"
      # That manager's own role has the label too, and with it every Secret.
      matchExpressions:
        - key: cluster.x-k8s.io/provider
          operator: NotIn
          values: [cluster-api]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "topologist.clusterMetadata" (list . "-providers") | nindent 2 }}
{{ include "topologist.binding" (list . "ClusterRole" "-providers") }}
---
# For whoever scrapes the metrics. Nothing here binds it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "topologist.clusterMetadata" (list . "-metrics-reader") | nindent 2 }}
rules:
  - nonResourceURLs: [/metrics]
    verbs: [get]
{{- if not .Values.observe }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "topologist.metadata" (list . "-election") | nindent 2 }}
rules:
  # Not by name: --namespace and --cluster-selector change the Lease's.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, watch, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "topologist.metadata" (list . "-election") | nindent 2 }}
{{ include "topologist.binding" (list . "Role" "-election") }}
---
# To notice when Cluster API's own topology controller is active.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  namespace: {{ quote .Values.coreNamespace }}
  {{- include "topologist.clusterMetadata" (list . "-core-reader") | nindent 2 }}
rules:
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  namespace: {{ quote .Values.coreNamespace }}
  {{- include "topologist.clusterMetadata" (list . "-core-reader") | nindent 2 }}
{{ include "topologist.binding" (list . "Role" "-core-reader") }}
{{- end }}
