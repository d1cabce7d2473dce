apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: unstick-agent
  namespace: {{ .Release.Namespace }}
  labels: {{- include "unstick.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "unstick.labels" . | nindent 6 }}
  {{- if not .Values.hostNetwork }}
  # The new agent starts first: a FUSE server that never answers can keep the old one from ending.
  updateStrategy:
    rollingUpdate:
      maxSurge: 10%
      maxUnavailable: 0
  {{- end }}
  template:
    metadata:
      labels: {{- include "unstick.labels" . | nindent 8 }}
    spec:
      serviceAccountName: unstick-agent
      priorityClassName: system-node-critical
      hostPID: true
      hostNetwork: {{ .Values.hostNetwork }}
      enableServiceLinks: false
      nodeSelector: {{- toYaml .Values.nodeSelector | nindent 8 }}
      tolerations:
        - operator: Exists
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: agent
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - --mode={{ .Values.mode }}
            - --listen=:{{ .Values.port }}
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
