apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tether-workers
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tether-workers}
subjects:
- {kind: ServiceAccount, name: tether, namespace: tether-system}
