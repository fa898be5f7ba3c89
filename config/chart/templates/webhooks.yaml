{{/* From (list $ NAME ACTION KIND RESOURCE OPERATIONS). */}}
{{- define "topologist.webhook" -}}
- name: {{ index . 1 }}.{{ index . 3 }}.topologist.dev
  admissionReviewVersions: [v1]
  clientConfig:
    service:
      namespace: {{ (first .).Release.Namespace | quote }}
      name: topologist-webhook
      path: /{{ index . 2 }}-cluster-x-k8s-io-v1beta2-{{ index . 3 }}
  rules:
    - apiGroups: [cluster.x-k8s.io]
      apiVersions: [v1beta2]
      resources: [{{ index . 4 }}]
      operations: [{{ index . 5 }}]
  failurePolicy: Fail
  matchPolicy: Equivalent
  sideEffects: None
  timeoutSeconds: 10
{{- end }}

{{/*
An entry of the webhook that holds a deletion for BeforeClusterDelete, from (list $ NAME). It ends in the conditions, so
that more can follow. Only the core manager's requests are sent, so a person can always delete an object.
*/}}
{{- define "topologist.teardownWebhook" -}}
- name: {{ last . }}.teardown.topologist.dev
  admissionReviewVersions: [v1]
  clientConfig:
    service:
      namespace: {{ (first .).Release.Namespace | quote }}
      name: topologist-webhook
      path: /validate-teardown
  failurePolicy: Fail
  matchPolicy: Equivalent
  sideEffects: None
  timeoutSeconds: 10
  matchConditions:
    - name: by-the-core-manager
      expression: request.userInfo.username.startsWith('system:serviceaccount:{{ (first .).Values.coreNamespace }}:')
{{- end }}

{{- if and .Values.webhooks.register (not .Values.observe) -}}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  {{- include "topologist.clusterMetadata" (list . "") | nindent 2 }}
  annotations:
    cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/topologist
webhooks:
  {{- include "topologist.webhook" (list . "default" "mutate" "cluster" "clusters" "CREATE, UPDATE") | nindent 2 }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  {{- include "topologist.clusterMetadata" (list . "") | nindent 2 }}
  annotations:
    cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/topologist
webhooks:
  {{- $all := "CREATE, UPDATE, DELETE" }}
  {{- include "topologist.webhook" (list . "validation" "validate" "cluster" "clusters" $all) | nindent 2 }}
  {{- include "topologist.webhook" (list . "validation" "validate" "clusterclass" "clusterclasses" $all) | nindent 2 }}
  {{- if (.Values.featureGates).RuntimeSDK }}
  {{- include "topologist.teardownWebhook" (list . "objects") | nindent 2 }}
      - name: owned-by-a-cluster
        expression: >-
          has(oldObject.metadata.ownerReferences)
          && oldObject.metadata.ownerReferences.exists(owner, owner.kind == 'Cluster')
          && !oldObject.metadata.ownerReferences.exists(owner, owner.kind in ['Machine', 'MachinePool'])
    objectSelector:
      matchExpressions:
        - key: cluster.x-k8s.io/cluster-name
          operator: Exists
    # A provider's control plane and infrastructure cluster may be in any group.
    rules:
      - apiGroups: ["*"]
        apiVersions: ["*"]
        resources: ["*"]
        operations: [DELETE]
        scope: Namespaced
  {{- include "topologist.teardownWebhook" (list . "bindings") | nindent 2 }}
    rules:
      - apiGroups: [addons.cluster.x-k8s.io]
        apiVersions: ["*"]
        resources: [clusterresourcesetbindings]
        operations: [DELETE]
  {{- include "topologist.teardownWebhook" (list . "finalizer") | nindent 2 }}
      - name: removes-its-finalizer
        expression: >-
          has(oldObject.metadata.finalizers) && 'cluster.cluster.x-k8s.io' in oldObject.metadata.finalizers
          && !(has(object.metadata.finalizers) && 'cluster.cluster.x-k8s.io' in object.metadata.finalizers)
    rules:
      - apiGroups: [cluster.x-k8s.io]
        apiVersions: [v1beta2]
        resources: [clusters]
        operations: [UPDATE]
  {{- end }}
{{- end }}
