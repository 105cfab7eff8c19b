# One of these for each --namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tether-workers
  namespace: fleet-b
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tether-workers}
subjects:
- {kind: ServiceAccount, name: tether-b, namespace: tether-system}
