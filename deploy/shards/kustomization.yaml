# Two shards with disjoint namespaces, in place of the one in deploy/. Each has
# its own ServiceAccount and Lease, and no access to the other's namespaces.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- ../common
- a
- b
