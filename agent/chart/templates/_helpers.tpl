{{- define "unstick.labels" -}}
app.kubernetes.io/name: unstick-agent
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Each release has objects of its own. The alert UnstickAgentDown relies on how the name begins. */}}
{{- define "unstick.name" -}}
{{ if not (hasPrefix "unstick-agent" .Release.Name) }}unstick-agent-{{ end }}{{ .Release.Name }}
{{- end }}
