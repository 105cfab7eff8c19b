# For the Prometheus Operator. Bind tether-metrics-reader to Prometheus's ServiceAccount too.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: tether-system
resources:
- scrape.yaml
- alerts.yaml
