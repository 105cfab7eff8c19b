# Stock's manifests and tether's. tether gets stock's arguments, and with them stock's variables.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- ../../stock/default
- ../tether
replacements:
- source: {kind: Deployment, name: capi-controller-manager, fieldPath: spec.template.spec.containers.0.args}
  targets:
  - select: {kind: Deployment, name: capi-system-tether}
    fieldPaths: [spec.template.spec.containers.0.args]
