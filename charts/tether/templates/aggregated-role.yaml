{{- if .Values.aggregatedRole.enabled }}
# kube-controller-manager fills this role with the rules that providers grant to
# Cluster API's core manager. Do not add "rules": each apply would reset them.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tether-providers
aggregationRule:
  clusterRoleSelectors:
  - matchLabels:
      cluster.x-k8s.io/aggregate-to-manager: "true"
    matchExpressions:
    # The core manager's own role has that label too. With it, tether could delete
    # Clusters, create Secrets and change CRDs.
    - {key: cluster.x-k8s.io/provider, operator: NotIn, values: [cluster-api]}
{{- end }}
