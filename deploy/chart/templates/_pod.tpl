{{- define "trunkline.pod" -}}
{{- $name := include "trunkline.name" . -}}
{{- $store := .Values.cluster.storeSecret -}}
{{- $service := printf "%s.%s" $name .Release.Namespace -}}
{{- $own := list $name $service (print $service ".svc") (print $service ".svc." .Values.clusterDomain) -}}
metadata:
  labels:
    {{- include "trunkline.selector" . | nindent 4 }}
  annotations:
    # Only a start reads the file.
    checksum/config: {{ sha256sum .Values.config | quote }}
    {{- with .Values.podAnnotations }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  automountServiceAccountToken: false
  # A Service named trunkline would set TRUNKLINE_* variables.
  enableServiceLinks: false
  terminationGracePeriodSeconds: 60
  securityContext:
    runAsNonRoot: true
    runAsUser: 10001
    runAsGroup: 10001
    fsGroup: 10001
    # Otherwise each start would open the keys' files to the group.
    fsGroupChangePolicy: OnRootMismatch
    seccompProfile:
      type: RuntimeDefault
  {{- with .Values.image.pullSecrets }}
  imagePullSecrets:
    {{- range . }}
    - name: {{ quote . }}
    {{- end }}
  {{- end }}
  containers:
    - name: trunkline
      image: {{ required "Set image.name to where you have pushed the image." .Values.image.name | quote }}
      imagePullPolicy: {{ .Values.image.pullPolicy }}
      command: [trunkline, serve]
      args:
        - --host=0.0.0.0
        - --port=5671
        - --log-format=json
        {{- range concat .Values.hostnames $own }}
        - {{ print "--hostname=" . | quote }}
        {{- end }}
        {{- if .Values.config }}
        - --config=/config/trunkline.toml
        {{- end }}
        {{- if .Values.allowPlainText }}
        - --allow-plain-text
        {{- end }}
        {{- if .Values.secrets.tls }}
        - --tls-cert=/secrets/tls/tls.crt
        - --tls-key=/secrets/tls/tls.key
        {{- end }}
        {{- with .Values.payloads }}
        - {{ print "--payloads=" . | quote }}
        {{- end }}
        {{- if $store }}
        - --peer-port=5680
        - --advertise=$(POD_IP)
        {{- end }}
        {{- with .Values.cluster.databaseSizeMb }}
        {{- if not $store }}{{ fail "cluster.databaseSizeMb needs cluster.storeSecret." }}{{ end }}
        - --database-size-mb={{ int64 . }}
        {{- end }}
      env:
        # A folder of its own, which it can make private. `kubectl exec` finds it here too.
        - name: TRUNKLINE_DATA
          value: /data/trunkline
        {{- with .Values.secrets.rootKey }}
        - name: TRUNKLINE_KEY
          valueFrom:
            secretKeyRef: {name: {{ quote . }}, key: key}
        {{- end }}
        {{- if $store }}
        - name: TRUNKLINE_STORE
          valueFrom:
            secretKeyRef: {name: {{ quote $store }}, key: store}
        - name: POD_IP
          valueFrom:
            fieldRef: {fieldPath: status.podIP}
        {{- end }}
      {{- with .Values.secrets.environment }}
      envFrom:
        - secretRef: {name: {{ quote . }}}
      {{- end }}
      ports:
        - {name: bus, containerPort: 5671}
        {{- if $store }}
        - {name: peers, containerPort: 5680}
        {{- end }}
      # A start may have to replay a journal, or upgrade the stores.
      startupProbe:
        httpGet: {path: /health/live, port: bus}
        periodSeconds: 2
        timeoutSeconds: 2
        failureThreshold: 900
      # Not /health: a restart mends neither a disk nor a database.
      livenessProbe:
        httpGet: {path: /health/live, port: bus}
        periodSeconds: 10
        timeoutSeconds: 5
        failureThreshold: 6
      readinessProbe:
        httpGet: {path: /health, port: bus}
        periodSeconds: 2
        timeoutSeconds: 2
        failureThreshold: 3
      {{- if $store }}
      # Until the Service has stopped sending new clients here.
      lifecycle:
        preStop:
          exec: {command: [sleep, "5"]}
      {{- end }}
      resources:
        {{- toYaml .Values.resources | nindent 8 }}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: data, mountPath: /data}
        - {name: tmp, mountPath: /tmp}
        {{- if .Values.config }}
        - {name: config, mountPath: /config, readOnly: true}
        {{- end }}
        {{- if .Values.secrets.tls }}
        - {name: tls, mountPath: /secrets/tls, readOnly: true}
        {{- end }}
        {{- if $store }}
        - {name: store, mountPath: /secrets/store, readOnly: true}
        {{- end }}
  volumes:
    - {name: tmp, emptyDir: {}}
    {{- if .Values.config }}
    - {name: config, configMap: {name: {{ $name }}}}
    {{- end }}
    {{- with .Values.secrets.tls }}
    - {name: tls, secret: {secretName: {{ quote . }}, defaultMode: 288}} # 0440
    {{- end }}
    {{- if $store }}
    - {name: store, secret: {secretName: {{ quote $store }}, defaultMode: 288}}
    - {name: data, emptyDir: {}}
  topologySpreadConstraints:
    {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
    - topologyKey: {{ . }}
      maxSkew: 1
      whenUnsatisfiable: ScheduleAnyway
      labelSelector:
        matchLabels:
          {{- include "trunkline.selector" $ | nindent 10 }}
    {{- end }}
    {{- end }}
  {{- range $field := list "nodeSelector" "tolerations" "affinity" }}
  {{- with get $.Values $field }}
  {{ $field }}:
    {{- toYaml . | nindent 4 }}
  {{- end }}
  {{- end }}
{{- end }}
