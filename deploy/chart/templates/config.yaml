{{- if .Values.config }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "trunkline.metadata" . | nindent 2 }}
data:
  trunkline.toml: {{ quote .Values.config }}
{{- end }}
