apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "trunkline.metadata" . | nindent 2 }}
spec:
  maxUnavailable: {{ int .Values.disruptionBudget.maxUnavailable }}
  # While PostgreSQL is away no pod is ready, and that must not block every drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "trunkline.selector" . | nindent 6 }}
