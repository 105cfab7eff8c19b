apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tether-stock-lease
rules:
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [controller-leader-election-capi]
  verbs: [list, watch]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [tether-companion]
  verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tether-stock-lease
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tether-stock-lease}
subjects:
# Every shard's account.
- {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:serviceaccounts:tether-system"}
