# One of these for each --namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tether-workers
  namespace: fleet-a
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tether-workers}
subjects:
- {kind: ServiceAccount, name: tether-a, namespace: tether-system}
