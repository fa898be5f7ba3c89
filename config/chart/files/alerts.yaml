# Every replica exports the fleet's gauges, so they are combined with max, never sum. Only the leader's counters move.
groups:
  - name: topologist
    rules:
      - alert: TopologistClustersFailing
        expr: max by (namespace) (topologist_clusters{job="topologist", reason="ReconcileFailed"}) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} Clusters cannot be reconciled."
          description: "`topologist status` names each Cluster and the cause."
      - alert: TopologistUpgradeStuck
        expr: >-
          max by (namespace) (topologist_clusters_oldest_seconds{job="topologist", reason="ClusterUpgrading"})
          > 4 * 3600
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: A Cluster has been upgrading for more than 4 hours.
          description: "`topologist status` says what it waits for."
      # A change to a class rotates each template once, and a Cluster has a few. Ten each is a loop, or many changes.
      - alert: TopologistRotationStorm
        expr: >-
          sum by (namespace) (increase(topologist_rotations_total{job="topologist"}[1h]))
          > 20 + 10 * max by (namespace) (sum by (namespace, instance) (topologist_clusters{job="topologist"}))
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: Templates are being replaced again and again, and their machines with them.
          description: The Clusters' Events name the field that forces each rotation. Pause a Cluster to stop it.
      # A series begins at 1, in which `increase` sees nothing.
      - alert: TopologistWritesRepeating
        expr: >-
          increase(topologist_loops_stopped_total{job="topologist"}[1h]) > 0
          or topologist_loops_stopped_total{job="topologist"} unless topologist_loops_stopped_total offset 1h
        labels:
          severity: warning
        annotations:
          summary: "A write to a {{ $labels.kind }} kept repeating, and was held back."
          description: "Something else may be undoing it. `topologist status` names the Cluster."
      - alert: TopologistWatchStale
        expr: max by (namespace, instance, resource) (topologist_watch_staleness_seconds{job="topologist"}) > 120
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} is not hearing of changes to {{ $labels.resource }}."
          description: Its log gives the cause, such as a missing permission or a conversion webhook that is down.
      - alert: TopologistNoLeader
        expr: >-
          max by (namespace, lease) (topologist_leader{job="topologist"}) == 0
          or absent(topologist_leader{job="topologist"})
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: No replica holds the Lease, so no topology is being reconciled.
          description: If no replica is running or being scraped, Clusters and classes may also be refused at admission.
      - alert: TopologistRolloutHalted
        expr: max by (namespace, policy_namespace, policy) (topologist_rollout_halted{job="topologist"}) > 0
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "The rollout under {{ $labels.policy_namespace }}/{{ $labels.policy }} has halted."
          description: "`topologist rollout status` says why."
      - alert: TopologistRolloutAwaitsApproval
        expr: >-
          max by (namespace, policy_namespace, policy, wave) (topologist_rollout_awaiting_approval{job="topologist"})
          > 0
        for: 1h
        labels:
          severity: info
        annotations:
          summary: "Wave {{ $labels.wave }} of {{ $labels.policy_namespace }}/{{ $labels.policy }} waits for approval."
          description: "`topologist rollout approve CLASS --wave NAME --dry-run` shows what it would approve."
      - alert: TopologistRolloutMissedWindow
        expr: max by (namespace, policy_namespace, policy, wave) (topologist_rollout_missed_window{job="topologist"}) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Wave {{ $labels.wave }} of {{ $labels.policy_namespace }}/{{ $labels.policy }} has missed a window."
          description: "`topologist rollout status` says what its Clusters wait for, and when the next window opens."
      - alert: TopologistUpstreamActive
        expr: max by (namespace) (topologist_upstream_active{job="topologist"}) > 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: Cluster API's own topology controller is running, so topologist has stopped writing.
          description: "This follows `clusterctl upgrade`. `topologist doctor` says what to do."
