# Shards have other ServiceAccounts, so this gives them nothing.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tether-providers
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tether-providers}
subjects:
- {kind: ServiceAccount, name: tether, namespace: tether-system}
