# docs/operations.md says what to do about each alert. The rules expect the job `plimsoll-agent`,
# with the target label `node`.
groups:
  - name: plimsoll
    rules:
      - alert: PlimsollAgentDown
        expr: max by (node) (up{job="plimsoll-agent"}) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The agent on {{ $labels.node }} does not answer.

      - alert: PlimsollAdmissionBroken
        expr: min by (node) (plimsoll_admission_working) == 0 or max by (node) (plimsoll_node_status_refused) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Admission does not amplify Node {{ $labels.node }}.

      - alert: PlimsollControllerWithoutLeader
        expr: absent(plimsoll_controller_leader == 1)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No controller replica holds the lease.

      # Every agent sees the same policies, so this is one alert for the cluster.
      - alert: PlimsollPolicyRefused
        expr: max(plimsoll_policy_errors) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A policy is invalid, and is not in force as written.

      - alert: PlimsollWithoutEbpf
        expr: min by (node) (plimsoll_sensor_ebpf) == 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: The agent on {{ $labels.node }} runs without eBPF.

      - alert: PlimsollWritesFailing
        expr: |
          sum by (node) (rate(plimsoll_cgroup_write_failures_total[5m])) > 0
          or sum by (node) (rate(plimsoll_node_write_failures_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The agent on {{ $labels.node }} keeps failing to write cgroups or its Node.

      - alert: PlimsollRivalActive
        expr: max by (node) (plimsoll_rival_active) == 1
        for: 1h
        labels: {severity: info}
        annotations:
          summary: Another amplifier or throttler runs on {{ $labels.node }}, so Plimsoll only observes.

      # The load and busy taints are left out: a full node holds them by design.
      - alert: PlimsollNodeUnderPressure
        expr: max by (node, taint) (plimsoll_tainted{taint!~"plimsoll.dev/(load|busy)"}) == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Node {{ $labels.node }} has had the taint {{ $labels.taint }} for 30 minutes.

      - alert: PlimsollEvictionsBlocked
        expr: |
          sum by (node, reason) (rate(plimsoll_evictions_total{reason!="rebalance",outcome=~"protected|refused|unknown"}[5m])) > 0
          unless sum by (node, reason) (rate(plimsoll_evictions_total{outcome="evicted"}[10m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: No eviction for {{ $labels.reason }} on {{ $labels.node }} is accepted.

      # A spike holds up many nodes at once, so this is one alert for the cluster.
      - alert: PlimsollEvictionsWaiting
        expr: count(max by (node) (plimsoll_eviction_waiting) == 1)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Nodes under pressure wait for the eviction budget, {{ $value }} at present.

      - alert: PlimsollEvictionsHalted
        expr: max by (node, reason) (plimsoll_evictions_halted) == 1
        labels: {severity: warning}
        annotations:
          summary: Evictions for {{ $labels.reason }} on {{ $labels.node }} did not help, and have stopped.

      - alert: PlimsollOomKillsOnAmplifiedNode
        expr: |
          sum by (node) (increase(plimsoll_oom_kills_total[10m])) > 0
          and max by (node) (plimsoll_allocatable_bytes{kind="published"})
            > max by (node) (plimsoll_allocatable_bytes{kind="real"})
        labels: {severity: warning}
        annotations:
          summary: Node {{ $labels.node }} had an OOM kill, and its memory is amplified.
