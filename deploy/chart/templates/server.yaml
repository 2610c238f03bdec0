{{- if not .Values.cluster.storeSecret }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "trunkline.metadata" . | nindent 2 }}
spec:
  # A second pod would be a second namespace.
  replicas: 1
  serviceName: {{ include "trunkline.name" . }}
  # So that an upgrade can replace a pod that does not start.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "trunkline.selector" . | nindent 6 }}
  template:
    {{- include "trunkline.pod" . | nindent 4 }}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ quote .Values.storage.size }}
{{- end }}
