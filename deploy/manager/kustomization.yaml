# What each shard has its own copy of.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: tether-system
labels:
- pairs: {app.kubernetes.io/name: tether}
  includeSelectors: true
resources:
- account.yaml
- deployment.yaml
