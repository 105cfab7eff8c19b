# Add this component for providers in API groups of their own. docs/security.md
# says what it grants, and docs/install.md how to use it with shards.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
- role.yaml
- all-namespaces.yaml
