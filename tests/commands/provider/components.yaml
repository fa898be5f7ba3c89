apiVersion: v1
kind: Namespace
metadata:
  name: ${NAMESPACE}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: cloud-operator
  namespace: ${NAMESPACE}
spec:
  selector:
    matchLabels: {app: cloud-operator}
  template:
    metadata:
      labels: {app: cloud-operator}
    spec:
      containers:
      - name: operator
        image: example.com/cloud-operator:v2
        args: [--crd-pattern=]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: capx-controller-manager
  namespace: ${NAMESPACE}
spec:
  replicas: 1
  selector:
    matchLabels: {app: capx}
  template:
    metadata:
      labels: {app: capx}
    spec:
      containers:
      - name: proxy
        image: example.com/proxy:v1
      - name: manager
        image: example.com/capx:v1
        args:
        - --leader-elect
        - --feature-gates=MachinePool=${EXP_MACHINE_POOL:=true},Edge=false
        env:
        - {name: REGION, value: "${REGION}"}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: widgets.capx.example.com
spec:
  group: capx.example.com
  names: {kind: Widget, plural: widgets}
  scope: Namespaced
  versions:
  - name: v1
    served: true
    storage: true
    schema:
      openAPIV3Schema: {type: object}
