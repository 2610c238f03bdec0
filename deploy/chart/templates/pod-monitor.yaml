{{- if .Values.podMonitor.secret }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "trunkline.metadata" . | nindent 2 }}
    {{- with .Values.podMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "trunkline.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: bus
      path: /$trunkline/metrics
      scheme: https
      authorization:
        type: SharedAccessSignature
        credentials: {name: {{ quote .Values.podMonitor.secret }}, key: token}
      tlsConfig:
        # No certificate has a pod's address. This name is served under ca.pem.
        serverName: localhost
        ca:
          secret: {name: {{ quote .Values.podMonitor.secret }}, key: ca.pem}
{{- end }}
