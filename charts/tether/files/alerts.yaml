# The "spec" of deploy/monitoring/alerts.yaml. It is no template, because Helm would
# evaluate the braces that are meant for Prometheus.
groups:
- name: tether
  rules:
  - alert: TetherHasNoLeader
    expr: max by (shard) (tether_leader) < 1 or absent(tether_leader)
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: No replica of tether is working, so handed-over objects stand still.
  - alert: TetherCannotReachTheManagementCluster
    expr: |
      sum by (shard) (rate(tether_api_requests_total{server="management", code=~"none|401|403|5.."}[5m]))
        / sum by (shard) (rate(tether_api_requests_total{server="management"}[5m])) > 0.25
    for: 10m
    labels: {severity: critical}
    annotations:
      summary: Over a quarter of tether's requests to the management cluster fail.
  - alert: TetherSyncsKeepFailing
    expr: sum by (shard, queue) (increase(tether_syncs_total{outcome="error", queue!="clusterresourcesetbinding"}[5m])) > 0
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: Syncs in the queue {{ $labels.queue }} keep failing. The log names the objects.
  - alert: TetherFallsBehind
    expr: min_over_time(tether_queue_depth[15m]) > 100 and on (job, instance) tether_leader == 1
    labels: {severity: warning}
    annotations:
      summary: The queue {{ $labels.queue }} has had a backlog for 15 minutes.
  - alert: TetherAddOnsFail
    expr: sum by (shard) (tether_addon_deliveries{state="failed"}) > 0 or sum by (shard) (tether_addon_faults) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: Some add-ons are not applied. "tether status -A" says which.
  - alert: TetherRolloutIsHalted
    expr: sum by (shard) (tether_addon_halted_rollouts) > 0
    labels: {severity: warning}
    annotations:
      summary: An edit of an add-on has failed in one of its waves. "tether status -A" says where.
  - alert: TetherKeepsRepairingOwners
    expr: sum by (shard) (increase(tether_ownership_repairs_total[10m])) > 0
    for: 1h
    labels: {severity: warning}
    annotations:
      summary: Something keeps removing owner references, such as a GitOps tool that replaces objects.
