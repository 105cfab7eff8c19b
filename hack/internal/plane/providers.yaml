# The kinds that the lab's Clusters refer to. No controller runs them, and they
# have no status subresource, so one write sets all that stock reads.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: labclusters.infrastructure.cluster.x-k8s.io
  labels:
    cluster.x-k8s.io/v1beta2: v1
spec:
  group: infrastructure.cluster.x-k8s.io
  scope: Namespaced
  names: {kind: LabCluster, plural: labclusters}
  versions:
  - name: v1
    served: true
    storage: true
    schema:
      openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: labcontrolplanes.controlplane.cluster.x-k8s.io
  labels:
    cluster.x-k8s.io/v1beta2: v1
spec:
  group: controlplane.cluster.x-k8s.io
  scope: Namespaced
  names: {kind: LabControlPlane, plural: labcontrolplanes}
  versions:
  - name: v1
    served: true
    storage: true
    schema:
      openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
