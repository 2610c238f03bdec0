apiVersion: v1
kind: Service
metadata:
  {{- include "trunkline.metadata" . | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  {{- if ne .Values.service.type "ClusterIP" }}
  # Keeps the clients' addresses, for the audit trail and the limits on each address.
  externalTrafficPolicy: Local
  {{- end }}
  selector:
    {{- include "trunkline.selector" . | nindent 4 }}
  # The server's one port speaks every protocol. These are the ones that SDKs dial.
  ports:
    - {name: amqps, port: 5671, targetPort: bus}
    - {name: https, port: 443, targetPort: bus}
    {{- if .Values.allowPlainText }}
    - {name: amqp, port: 5672, targetPort: bus}
    {{- end }}
