{{- if .Values.cluster.storeSecret }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "trunkline.metadata" . | nindent 2 }}
spec:
  replicas: {{ int .Values.cluster.nodes }}
  # Each new node gets its stores before the next old one goes.
  minReadySeconds: 5
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "trunkline.selector" . | nindent 6 }}
  template:
    {{- include "trunkline.pod" . | nindent 4 }}
{{- end }}
