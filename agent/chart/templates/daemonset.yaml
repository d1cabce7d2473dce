{{- /* After helm upgrade --reuse-values, a value that the last release lacked is missing here, and not at its default. */ -}}
{{- $surge := toString ((.Values.updateStrategy).rollingUpdate).maxSurge }}
{{- if and .Values.hostNetwork (not (has $surge (list "<nil>" "0" "0%"))) }}
{{- fail "updateStrategy.rollingUpdate.maxSurge must be 0 with hostNetwork, since two agents cannot share the port" }}
{{- end -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "unstick.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "unstick.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "unstick.labels" . | nindent 6 }}
  {{- if .Values.updateStrategy }}
  updateStrategy: {{- toYaml .Values.updateStrategy | nindent 4 }}
  {{- else if not .Values.hostNetwork }}
  # The new agent starts first: a FUSE server that never answers can keep the old one from ending.
  updateStrategy:
    rollingUpdate:
      maxSurge: 10%
      maxUnavailable: 0
  {{- end }}
  template:
    metadata:
      labels: {{- include "unstick.labels" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "unstick.name" . }}
      priorityClassName: {{ hasKey .Values "priorityClassName" | ternary .Values.priorityClassName "system-node-critical" | quote }}
      hostPID: true
      hostNetwork: {{ .Values.hostNetwork }}
      enableServiceLinks: false
      nodeSelector: {{- toYaml .Values.nodeSelector | nindent 8 }}
      tolerations: {{- hasKey .Values "tolerations" | ternary .Values.tolerations (list (dict "operator" "Exists")) | toYaml | nindent 8 }}
      {{- with .Values.affinity }}
      affinity: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: agent
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion | toJson | trimAll "\"" }}{{ with .Values.image.digest }}@{{ . }}{{ end }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - --mode={{ .Values.mode }}
            - --listen=:{{ .Values.port }}
            - --daemonset={{ include "unstick.name" . }}
            {{- range $action, $enabled := .Values.actions }}
            - --{{ kebabcase $action }}={{ $enabled }}
            {{- end }}
            {{- with .Values.fixNodes }}
            - {{ print "--fix-nodes=" . | quote }}
            {{- end }}
            {{- range $flag, $list := dict "exclude-namespaces" (.Values.exclude).namespaces "exclude-drivers" (.Values.exclude).drivers "silence" .Values.silence }}
            {{- with $list }}
            - {{ printf "--%s=%s" $flag (join "," .) | quote }}
            {{- end }}
            {{- end }}
            {{- with .Values.driverGrace }}
            - --driver-grace={{ . }}
            {{- end }}
            {{- with .Values.kubeletRoot }}
            - {{ print "--root=" . | quote }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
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
              containerPort: {{ .Values.port }}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            initialDelaySeconds: 30
            periodSeconds: 60
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 10
          resources: {{- toYaml .Values.resources | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            privileged: true
            readOnlyRootFilesystem: true
