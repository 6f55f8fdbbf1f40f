{{- if not (or .Values.insecure (and .Values.tlsSecret .Values.tokenSecret)) }}
{{- fail "set tlsSecret and tokenSecret, or else insecure=true" }}
{{- end }}
{{- $shared := .Values.postgresSecret }}
apiVersion: apps/v1
kind: {{ if $shared }}Deployment{{ else }}StatefulSet{{ end }}
metadata:
  name: {{ .Release.Name }}
spec:
  {{- if $shared }}
  replicas: {{ .Values.replicas }}
  {{- else }}
  replicas: 1
  serviceName: {{ .Release.Name }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: {{ .Values.storage.size | quote }}}}
        {{- with .Values.storage.className }}
        storageClassName: {{ . | quote }}
        {{- end }}
  {{- end }}
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: gradus
      app.kubernetes.io/instance: {{ .Release.Name }}
  template:
    metadata:
      labels: *labels
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9090"}
    spec:
      automountServiceAccountToken: false
      # Kubernetes would otherwise turn a Service named gradus-metrics into GRADUS_* variables.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 300
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: gradus
          image: {{ .Values.image | quote }}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: metrics, containerPort: 9090}
          env:
            - {name: GRADUS_METRICS, value: "0.0.0.0:9090"}
            - {name: GRADUS_HEALTH, value: "0.0.0.0:50052"}
            - {name: GRADUS_LOG_FORMAT, value: json}
            - {name: GRADUS_INSECURE, value: {{ .Values.insecure | quote }}}
            {{- if $shared }}
            - {name: GRADUS_DRAIN, value: "5"}
            - name: GRADUS_POSTGRES
              valueFrom: {secretKeyRef: {name: {{ $shared | quote }}, key: url}}
            {{- end }}
            {{- if .Values.tlsSecret }}
            - {name: GRADUS_TLS_CERT, value: /etc/gradus/tls/tls.crt}
            - {name: GRADUS_TLS_KEY, value: /etc/gradus/tls/tls.key}
            {{- end }}
            {{- if .Values.tokenSecret }}
            - {name: GRADUS_TOKEN_FILE, value: /etc/gradus/tokens/tokens}
            {{- end }}
            {{- /* Helm reads numbers as floats, and would write 5000000 as 5e+06. */}}
            {{- range $name, $value := .Values.env }}
            - {name: {{ $name | quote }}, value: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }}}
            {{- end }}
          readinessProbe:
            grpc: {port: 50052}
            periodSeconds: 2
          # Not the health check: restarting the server would not bring a database back.
          livenessProbe:
            httpGet: {path: /metrics, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            {{- if not $shared }}
            - {name: data, mountPath: /var/lib/gradus}
            {{- end }}
            {{- if .Values.tlsSecret }}
            - {name: tls, mountPath: /etc/gradus/tls, readOnly: true}
            {{- end }}
            {{- if .Values.tokenSecret }}
            - {name: tokens, mountPath: /etc/gradus/tokens, readOnly: true}
            {{- end }}
      volumes:
        {{- with .Values.tlsSecret }}
        - {name: tls, secret: {secretName: {{ . | quote }}, defaultMode: 0440}}
        {{- end }}
        {{- with .Values.tokenSecret }}
        - {name: tokens, secret: {secretName: {{ . | quote }}, defaultMode: 0440}}
        {{- end }}
