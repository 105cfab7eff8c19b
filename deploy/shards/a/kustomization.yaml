apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
nameSuffix: -a
labels:
- pairs: {app.kubernetes.io/instance: a}
  includeSelectors: true
resources:
- ../../manager
- namespaces.yaml
patches:
- target: {kind: Deployment}
  patch: |-
    - op: replace
      path: /spec/template/spec/containers/0/args
      value: [run, --leader-elect, --leader-elect-resource-name=tether-a, --namespace=fleet-a]
