# The companion reads the Leases of tether's shards and of stock, wherever they are.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: capi-system-companion-leases
rules:
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: capi-system-companion-leases
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: capi-system-companion-leases}
subjects:
- {kind: ServiceAccount, name: capi-manager, namespace: capi-system}
