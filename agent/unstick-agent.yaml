---
# Source: unstick-agent/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: unstick-agent
  namespace: kube-system
  labels:
    app.kubernetes.io/name: unstick-agent
    app.kubernetes.io/instance: "unstick-agent"
---
# Source: unstick-agent/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: unstick-agent
  labels:
    app.kubernetes.io/name: unstick-agent
    app.kubernetes.io/instance: "unstick-agent"
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  - {apiGroups: [apps], resources: [daemonsets], resourceNames: [unstick-agent], verbs: [get]}
---
# Source: unstick-agent/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: unstick-agent
  labels:
    app.kubernetes.io/name: unstick-agent
    app.kubernetes.io/instance: "unstick-agent"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: unstick-agent}
subjects:
  - {kind: ServiceAccount, name: unstick-agent, namespace: kube-system}

---
# Source: unstick-agent/templates/daemonset.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: unstick-agent
  namespace: kube-system
  labels:
    app.kubernetes.io/name: unstick-agent
    app.kubernetes.io/instance: "unstick-agent"
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: unstick-agent
      app.kubernetes.io/instance: "unstick-agent"
  # The new agent starts first: a FUSE server that never answers can keep the old one from ending.
  updateStrategy:
    rollingUpdate:
      maxSurge: 10%
      maxUnavailable: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/name: unstick-agent
        app.kubernetes.io/instance: "unstick-agent"
    spec:
      serviceAccountName: unstick-agent
      priorityClassName: "system-node-critical"
      hostPID: true
      hostNetwork: false
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: agent
          image: "localhost/unstick-agent:v0.2.0"
          imagePullPolicy: IfNotPresent
          args:
            - --mode=observe
            - --listen=:9847
            - --daemonset=unstick-agent
            - --heal=false
            - --hold=true
            - --prune=true
            - --release=true
            - --release-persistent=true
            - --wake=false
            - --driver-grace=2m
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: UNSTICK_AGENT_SETTINGS
              value: /dev/shm/unstick-agent.json
          ports:
            - name: metrics
              containerPort: 9847
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            initialDelaySeconds: 30
            periodSeconds: 60
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 10
          resources:
            requests:
              cpu: 10m
              memory: 40Mi
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            privileged: true
            readOnlyRootFilesystem: true

---
# Source: unstick-agent/templates/policy.yaml
# A role cannot say "its own node", so this does.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: unstick-agent
  labels:
    app.kubernetes.io/name: unstick-agent
    app.kubernetes.io/instance: "unstick-agent"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [nodes/status, events]}
  matchConditions:
    - name: agent
      expression: request.userInfo.username == 'system:serviceaccount:kube-system:unstick-agent'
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
# Source: unstick-agent/templates/policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: unstick-agent
  labels:
    app.kubernetes.io/name: unstick-agent
    app.kubernetes.io/instance: "unstick-agent"
spec:
  policyName: unstick-agent
  validationActions: [Deny]
