# For `promtool test rules`. Replica a leads and b stands by, unless a test says otherwise.
rule_files:
  - ../../config/chart/files/alerts.yaml
evaluation_interval: 1m
tests:
  - name: failing Clusters count once, and only when they stay so
    interval: 1m
    input_series:
      - series: topologist_clusters{job="topologist", instance="a", status="False", reason="ReconcileFailed"}
        values: 3x30
      - series: topologist_clusters{job="topologist", instance="b", status="False", reason="ReconcileFailed"}
        values: 3x30
      - series: topologist_clusters{job="topologist", instance="a", status="False", reason="Paused"}
        values: 9x30
      - series: topologist_clusters{job="topologist-observer", instance="c", status="False", reason="ReconcileFailed"}
        values: 7x30
    alert_rule_test:
      - {alertname: TopologistClustersFailing, eval_time: 14m}
      - alertname: TopologistClustersFailing
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: 3 Clusters cannot be reconciled.
              description: "`topologist status` names each Cluster and the cause."

  - name: an upgrade is stuck after 4 hours, unless it was deferred
    interval: 1m
    input_series:
      - series: topologist_clusters_oldest_seconds{job="topologist", reason="ClusterUpgrading"}
        values: 0+60x300
      - series: topologist_clusters_oldest_seconds{job="topologist", reason="MachineDeploymentsUpgradeDeferred"}
        values: 90000+60x300
    alert_rule_test:
      - {alertname: TopologistUpgradeStuck, eval_time: 4h}
      - alertname: TopologistUpgradeStuck
        eval_time: 4h20m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A Cluster has been upgrading for more than 4 hours.
              description: "`topologist status` says what it waits for."

  - name: one change to 100 Clusters is no storm, but 25 rotations a minute are
    interval: 1m
    input_series:
      - series: topologist_clusters{job="topologist", instance="a", reason="ReconcileSucceeded"}
        values: 100x200
      - series: topologist_clusters{job="topologist", instance="b", reason="ReconcileSucceeded"}
        values: 100x200
      - series: topologist_rotations_total{job="topologist", instance="a"}
        values: 0x9 700x80 700+25x100
      - series: topologist_rotations_total{job="topologist", instance="b"}
        values: 0x200
    alert_rule_test:
      - {alertname: TopologistRotationStorm, eval_time: 30m}
      - alertname: TopologistRotationStorm
        eval_time: 150m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Templates are being replaced again and again, and their machines with them.
              description: The Clusters' Events name the field that forces each rotation. Pause a Cluster to stop it.

  - name: the first and a later repeating write each alert for an hour
    interval: 1m
    input_series:
      - series: topologist_loops_stopped_total{job="topologist", kind="MachineDeployment"}
        values: _x5 1x95 2x10
    alert_rule_test:
      - alertname: TopologistWritesRepeating
        eval_time: 10m
        exp_alerts: &repeating
          - exp_labels: {severity: warning, job: topologist, kind: MachineDeployment}
            exp_annotations:
              summary: A write to a MachineDeployment kept repeating, and was held back.
              description: "Something else may be undoing it. `topologist status` names the Cluster."
      - {alertname: TopologistWritesRepeating, eval_time: 90m}
      - {alertname: TopologistWritesRepeating, eval_time: 105m, exp_alerts: *repeating}

  - name: a quiet watch is not stale, and a standby's dead one is
    interval: 1m
    input_series:
      - series: topologist_watch_staleness_seconds{job="topologist", instance="a", resource="machines"}
        values: 120x20
      - series: topologist_watch_staleness_seconds{job="topologist", instance="b", resource="machines"}
        values: 0+60x20
    alert_rule_test:
      - {alertname: TopologistWatchStale, eval_time: 7m}
      - alertname: TopologistWatchStale
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: warning, instance: b, resource: machines}
            exp_annotations:
              summary: b is not hearing of changes to machines.
              description: Its log gives the cause, such as a missing permission or a conversion webhook that is down.

  - name: a handover is fine, but no leader or no replica is not
    interval: 1m
    input_series:
      - series: topologist_leader{job="topologist", instance="a", lease="topologist"}
        values: 1x4 0x25 stale
      - series: topologist_leader{job="topologist", instance="b", lease="topologist"}
        values: 0x5 1x13 0x10 stale
    alert_rule_test:
      - {alertname: TopologistNoLeader, eval_time: 5m}
      - {alertname: TopologistNoLeader, eval_time: 15m}
      - alertname: TopologistNoLeader
        eval_time: 27m
        exp_alerts:
          - exp_labels: {severity: critical, lease: topologist}
            exp_annotations: &leaderless
              summary: No replica holds the Lease, so no topology is being reconciled.
              description: If no replica is running or being scraped, Clusters and classes may also be refused at admission.
      - alertname: TopologistNoLeader
        eval_time: 40m
        exp_alerts:
          - {exp_labels: {severity: critical, job: topologist}, exp_annotations: *leaderless}

  - name: a halted rollout alerts once, by its policy
    interval: 1m
    input_series:
      - series: topologist_rollout_halted{job="topologist", instance="a", policy_namespace="fleet", policy="prod"}
        values: 0x4 1x10
      - series: topologist_rollout_halted{job="topologist", instance="b", policy_namespace="fleet", policy="prod"}
        values: 0x4 1x10
      - series: topologist_rollout_halted{job="topologist", instance="a", policy_namespace="fleet", policy="test"}
        values: 0x15
    alert_rule_test:
      - {alertname: TopologistRolloutHalted, eval_time: 4m}
      - alertname: TopologistRolloutHalted
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, policy_namespace: fleet, policy: prod}
            exp_annotations:
              summary: The rollout under fleet/prod has halted.
              description: "`topologist rollout status` says why."

  - name: a wave alerts when it has waited for approval, or has missed a window
    interval: 1m
    input_series:
      - series: topologist_rollout_awaiting_approval{job="topologist", policy_namespace="fleet", policy="a", wave="prod"}
        values: 3x80
      - series: topologist_rollout_missed_window{job="topologist", policy_namespace="fleet", policy="a", wave="prod"}
        values: 0x35 3x40
    alert_rule_test:
      - {alertname: TopologistRolloutMissedWindow, eval_time: 30m}
      - alertname: TopologistRolloutMissedWindow
        eval_time: 50m
        exp_alerts:
          - exp_labels: {severity: warning, policy_namespace: fleet, policy: a, wave: prod}
            exp_annotations:
              summary: Wave prod of fleet/a has missed a window.
              description: "`topologist rollout status` says what its Clusters wait for, and when the next window opens."
      - {alertname: TopologistRolloutAwaitsApproval, eval_time: 50m}
      - alertname: TopologistRolloutAwaitsApproval
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: info, policy_namespace: fleet, policy: a, wave: prod}
            exp_annotations:
              summary: Wave prod of fleet/a waits for approval.
              description: "`topologist rollout approve CLASS --wave NAME --dry-run` shows what it would approve."

  - name: the other controller may be active for a moment
    interval: 1m
    input_series:
      - series: topologist_upstream_active{job="topologist", instance="a"}
        values: 1 1 0x5 1x10
    alert_rule_test:
      - {alertname: TopologistUpstreamActive, eval_time: 1m}
      - {alertname: TopologistUpstreamActive, eval_time: 5m}
      - alertname: TopologistUpstreamActive
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Cluster API's own topology controller is running, so topologist has stopped writing.
              description: "This follows `clusterctl upgrade`. `topologist doctor` says what to do."
