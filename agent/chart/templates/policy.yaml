# A role cannot say "its own node", so this does.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ include "unstick.name" . }}
  labels: {{- include "unstick.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [nodes/status, events]}
  matchConditions:
    - name: agent
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ include "unstick.name" . }}'
  variables:
    - name: node
      expression: request.userInfo.?extra['authentication.kubernetes.io/node-name'][0].orValue('')
  validations:
    - expression: variables.node != ''
      message: the agent's token must be bound to a pod on a node
    - expression: request.kind.kind != 'Node' || object.metadata.name == variables.node
      message: the agent may write only to its own node
    - expression: >-
        request.kind.kind != 'Node' ||
        object.metadata.?labels == oldObject.metadata.?labels && object.metadata.?annotations == oldObject.metadata.?annotations &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences && object.metadata.?finalizers == oldObject.metadata.?finalizers
      message: the agent may not change its node's metadata
    - expression: >-
        request.kind.kind != 'Event' || [object, oldObject].all(event, event == null ||
        event.?source.?host.orValue('') == variables.node && event.?source.?component.orValue('') == 'unstick-agent')
      message: the agent may write only Events that name it and its node as their source
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ include "unstick.name" . }}
  labels: {{- include "unstick.labels" . | nindent 4 }}
spec:
  policyName: {{ include "unstick.name" . }}
  validationActions: [Deny]
