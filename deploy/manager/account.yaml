apiVersion: v1
kind: ServiceAccount
metadata:
  name: tether
  namespace: tether-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tether-cluster
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tether-cluster}
subjects:
- {kind: ServiceAccount, name: tether, namespace: tether-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tether-election
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: tether-election}
subjects:
- {kind: ServiceAccount, name: tether, namespace: tether-system}
