# deploy/, in stock's namespace. When clusterctl changes the provider's version, it
# removes a cluster-scoped object only if its name begins with that namespace.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: capi-system
namePrefix: capi-system-
resources:
- ../../deploy
components:
- ../../deploy/aggregated-role
- ../../deploy/manage-all
patches:
- patch: |-
    $patch: delete
    apiVersion: v1
    kind: Namespace
    metadata: {name: tether-system}
- target: {kind: ClusterRoleBinding, name: tether-stock-lease}
  patch: |-
    - {op: replace, path: /subjects, value: [{kind: ServiceAccount, name: tether, namespace: tether-system}]}
