apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
nameSuffix: -b
labels:
- pairs: {app.kubernetes.io/instance: b}
  includeSelectors: true
resources:
- ../../manager
- namespaces.yaml
patches:
- target: {kind: Deployment}
  patch: |-
    - op: replace
      path: /spec/template/spec/containers/0/args
      value: [run, --leader-elect, --leader-elect-resource-name=tether-b, --namespace=fleet-b]
