apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "unstick.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "unstick.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "unstick.name" . }}
  labels: {{- include "unstick.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  - {apiGroups: [apps], resources: [daemonsets], resourceNames: [{{ include "unstick.name" . }}], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "unstick.name" . }}
  labels: {{- include "unstick.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ include "unstick.name" . }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "unstick.name" . }}, namespace: {{ .Release.Namespace }}}
