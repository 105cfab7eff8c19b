{{/* The image's reference. */}}
{{- define "tether.image" -}}
{{- if .Values.image.digest -}}
{{ .Values.image.repository }}@{{ .Values.image.digest }}
{{- else -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end -}}
{{- end }}

{{/*
Binds a role to a ServiceAccount: in .namespace if that is given, else in the whole cluster.
Takes .role, .roleKind, .suffix, .labels, .namespace and .accountNamespace.
*/}}
{{- define "tether.binding" -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ if .namespace }}RoleBinding{{ else }}ClusterRoleBinding{{ end }}
metadata:
  name: {{ print .role .suffix | toJson }}
  {{- with .namespace }}
  namespace: {{ toJson . }}
  {{- end }}
  {{- with .labels }}
  labels: {{ toJson . }}
  {{- end }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ .roleKind | default "ClusterRole" }}
  name: {{ .role }}
subjects:
- kind: ServiceAccount
  name: {{ print "tether" .suffix | toJson }}
  namespace: {{ toJson .accountNamespace }}
{{- end }}
