{{- if .Values.monitoring.enabled }}
apiVersion: v1
kind: Service
metadata:
  name: tether
  namespace: {{ toJson .Release.Namespace }}
  labels: {app.kubernetes.io/name: tether}
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: tether}
  ports:
  - {name: metrics, port: 8443}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: tether
  namespace: {{ toJson .Release.Namespace }}
  {{- with .Values.monitoring.labels }}
  labels: {{ toJson . }}
  {{- end }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: tether}
  endpoints:
  - port: metrics
    scheme: https
    bearerTokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
    # Each replica makes its own certificate when it starts.
    tlsConfig: {insecureSkipVerify: true}
    relabelings:
    - {sourceLabels: [__meta_kubernetes_pod_label_app_kubernetes_io_instance], targetLabel: shard}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: tether
  namespace: {{ toJson .Release.Namespace }}
  {{- with .Values.monitoring.labels }}
  labels: {{ toJson . }}
  {{- end }}
spec:
  {{- .Files.Get "files/alerts.yaml" | trim | nindent 2 }}
{{- end }}
