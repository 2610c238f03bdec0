{{/* Short enough for the hash that a StatefulSet adds to it in a label. */}}
{{- define "trunkline.name" -}}
{{- $name := contains "trunkline" .Release.Name | ternary .Release.Name (print .Release.Name "-trunkline") -}}
{{- if gt (len $name) 52 }}{{ fail "The release's name is too long: 42 characters fit." }}{{ end -}}
{{- if not (regexMatch "^[a-z][^.]*$" $name) }}{{ fail "The release's name must begin with a letter and have no dot, as a Service's does." }}{{ end -}}
{{- $name -}}
{{- end }}

{{- define "trunkline.selector" -}}
app.kubernetes.io/name: trunkline
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "trunkline.metadata" -}}
name: {{ include "trunkline.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "trunkline.selector" . | nindent 2 }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}
