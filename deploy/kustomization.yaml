# tether for all namespaces, beside stock Cluster API. See docs/install.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- common
- manager
- all-namespaces.yaml
