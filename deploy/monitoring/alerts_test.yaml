# promtool test rules deploy/monitoring/alerts_test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 1m

tests:
  - name: a healthy cluster raises nothing, not even a pending alert
    interval: 1m
    input_series:
      - {series: 'up{job="plimsoll-agent", node="a"}', values: 1+0x90}
      - {series: 'plimsoll_controller_leader{instance="one"}', values: 1+0x90}
      - {series: 'plimsoll_controller_leader{instance="two"}', values: 0+0x90}
      - {series: 'plimsoll_admission_working{node="a"}', values: 1+0x90}
      - {series: 'plimsoll_policy_errors{node="a"}', values: 0+0x90}
      - {series: 'plimsoll_sensor_ebpf{node="a"}', values: 1+0x90}
      - {series: 'plimsoll_cgroup_write_failures_total{node="a"}', values: 3+0x90}
      - {series: 'plimsoll_node_write_failures_total{node="a"}', values: 3+0x90}
      - {series: 'plimsoll_rival_active{node="a"}', values: 0+0x90}
      - {series: 'plimsoll_tainted{node="a", taint="plimsoll.dev/load"}', values: 1+0x90}
      - {series: 'plimsoll_tainted{node="a", taint="volcano.sh/offline-job-evicting"}', values: 0+0x90}
      - {series: 'plimsoll_evictions_halted{node="a", reason="watermark"}', values: 0+0x90}
      # A protected pod is passed over for the next.
      - {series: 'plimsoll_evictions_total{node="a", reason="watermark", outcome="protected"}', values: 0+1x90}
      - {series: 'plimsoll_evictions_total{node="a", reason="watermark", outcome="evicted"}', values: 0+1x90}
      # OOM kills, but memory is not amplified.
      - {series: 'plimsoll_oom_kills_total{node="a"}', values: 0+1x90}
      - {series: 'plimsoll_allocatable_bytes{node="a", kind="real"}', values: 100+0x90}
      - {series: 'plimsoll_allocatable_bytes{node="a", kind="published"}', values: 100+0x90}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 90m, exp_samples: []}

  - name: an agent stops answering
    interval: 1m
    input_series:
      - {series: 'up{job="plimsoll-agent", node="a"}', values: 0+0x10}
      - {series: 'up{job="other", node="b"}', values: 0+0x10}
    alert_rule_test:
      - {alertname: PlimsollAgentDown, eval_time: 4m, exp_alerts: []}
      - alertname: PlimsollAgentDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, node: a}
            exp_annotations:
              summary: The agent on a does not answer.

  - name: admission stops
    interval: 1m
    input_series:
      - {series: 'plimsoll_admission_working{node="a"}', values: 0+0x10}
    alert_rule_test:
      - {alertname: PlimsollAdmissionBroken, eval_time: 1m, exp_alerts: []}
      - alertname: PlimsollAdmissionBroken
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, node: a}
            exp_annotations:
              summary: Admission does not amplify Node a.

  - name: the size guard refuses kubelet
    interval: 1m
    input_series:
      - {series: 'plimsoll_admission_working{node="a"}', values: 1+0x10}
      - {series: 'plimsoll_node_status_refused{node="a"}', values: 1+0x10}
    alert_rule_test:
      - alertname: PlimsollAdmissionBroken
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, node: a}
            exp_annotations:
              summary: Admission does not amplify Node a.

  - name: no replica leads
    interval: 1m
    input_series:
      - {series: 'plimsoll_controller_leader{instance="one"}', values: 0+0x10}
    alert_rule_test:
      - {alertname: PlimsollControllerWithoutLeader, eval_time: 4m, exp_alerts: []}
      - alertname: PlimsollControllerWithoutLeader
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: No controller replica holds the lease.

  - name: the only replica goes
    interval: 1m
    input_series:
      - {series: 'plimsoll_controller_leader{instance="one"}', values: 1 stale}
    alert_rule_test:
      - {alertname: PlimsollControllerWithoutLeader, eval_time: 5m, exp_alerts: []}
      - alertname: PlimsollControllerWithoutLeader
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: No controller replica holds the lease.

  - name: a bad policy is one alert for all nodes
    interval: 1m
    input_series:
      - {series: 'plimsoll_policy_errors{node="a"}', values: 1+0x10}
      - {series: 'plimsoll_policy_errors{node="b"}', values: 1+0x10}
    alert_rule_test:
      - {alertname: PlimsollPolicyRefused, eval_time: 9m, exp_alerts: []}
      - alertname: PlimsollPolicyRefused
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A policy is invalid, and is not in force as written.

  - name: eBPF does not load
    interval: 1m
    input_series:
      - {series: 'plimsoll_sensor_ebpf{node="a"}', values: 0+0x15}
    alert_rule_test:
      - {alertname: PlimsollWithoutEbpf, eval_time: 14m, exp_alerts: []}
      - alertname: PlimsollWithoutEbpf
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: info, node: a}
            exp_annotations:
              summary: The agent on a runs without eBPF.

  - name: either kind of write keeps failing, but one failure is no alert
    interval: 1m
    input_series:
      - {series: 'plimsoll_cgroup_write_failures_total{node="a"}', values: 0+1x15}
      - {series: 'plimsoll_node_write_failures_total{node="b"}', values: 0+1x15}
      - {series: 'plimsoll_node_write_failures_total{node="c"}', values: 0 1+0x14}
    alert_rule_test:
      - {alertname: PlimsollWritesFailing, eval_time: 10m, exp_alerts: []}
      - alertname: PlimsollWritesFailing
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, node: a}
            exp_annotations:
              summary: The agent on a keeps failing to write cgroups or its Node.
          - exp_labels: {severity: warning, node: b}
            exp_annotations:
              summary: The agent on b keeps failing to write cgroups or its Node.

  - name: another agent stays
    interval: 1m
    input_series:
      - {series: 'plimsoll_rival_active{node="a"}', values: 1+0x60}
    alert_rule_test:
      - {alertname: PlimsollRivalActive, eval_time: 59m, exp_alerts: []}
      - alertname: PlimsollRivalActive
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: info, node: a}
            exp_annotations:
              summary: Another amplifier or throttler runs on a, so Plimsoll only observes.

  - name: a pressure taint stays
    interval: 1m
    input_series:
      - {series: 'plimsoll_tainted{node="a", taint="node.katalyst.kubewharf.io/SystemCPU"}', values: 1+0x30}
    alert_rule_test:
      - {alertname: PlimsollNodeUnderPressure, eval_time: 29m, exp_alerts: []}
      - alertname: PlimsollNodeUnderPressure
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, taint: node.katalyst.kubewharf.io/SystemCPU}
            exp_annotations:
              summary: Node a has had the taint node.katalyst.kubewharf.io/SystemCPU for 30 minutes.

  - name: disruption budgets protect every candidate
    interval: 1m
    input_series:
      - {series: 'plimsoll_evictions_total{node="a", reason="cpu_pressure", outcome="protected"}', values: 0+5x15}
      - {series: 'plimsoll_evictions_total{node="a", reason="cpu_pressure", outcome="evicted"}', values: 0+0x15}
    alert_rule_test:
      - {alertname: PlimsollEvictionsBlocked, eval_time: 10m, exp_alerts: []}
      - alertname: PlimsollEvictionsBlocked
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, reason: cpu_pressure}
            exp_annotations:
              summary: No eviction for cpu_pressure on a is accepted.

  - name: an OOM kill where memory is amplified
    interval: 1m
    input_series:
      - {series: 'plimsoll_oom_kills_total{node="a"}', values: 0 0 0 1}
      - {series: 'plimsoll_allocatable_bytes{node="a", kind="real"}', values: 100+0x3}
      - {series: 'plimsoll_allocatable_bytes{node="a", kind="published"}', values: 150+0x3}
    alert_rule_test:
      - {alertname: PlimsollOomKillsOnAmplifiedNode, eval_time: 2m, exp_alerts: []}
      - alertname: PlimsollOomKillsOnAmplifiedNode
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, node: a}
            exp_annotations:
              summary: Node a had an OOM kill, and its memory is amplified.

  - name: a rule stops evicting
    interval: 1m
    input_series:
      - {series: 'plimsoll_evictions_halted{node="a", reason="cpu_pressure"}', values: 0 0 1 1}
    alert_rule_test:
      - {alertname: PlimsollEvictionsHalted, eval_time: 1m, exp_alerts: []}
      - alertname: PlimsollEvictionsHalted
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, reason: cpu_pressure}
            exp_annotations:
              summary: Evictions for cpu_pressure on a did not help, and have stopped.

  - name: nodes wait for the eviction budget
    interval: 1m
    input_series:
      - {series: 'plimsoll_eviction_waiting{node="a", reason="cpu_pressure"}', values: 1+0x40}
      - {series: 'plimsoll_eviction_waiting{node="b", reason="watermark"}', values: 1+0x40}
      - {series: 'plimsoll_eviction_waiting{node="c", reason="watermark"}', values: 0+0x40}
      - {series: 'plimsoll_tainted{node="a", taint="plimsoll.dev/busy"}', values: 1+0x40}
    alert_rule_test:
      - {alertname: PlimsollEvictionsWaiting, eval_time: 9m, exp_alerts: []}
      - {alertname: PlimsollNodeUnderPressure, eval_time: 40m, exp_alerts: []}
      - alertname: PlimsollEvictionsWaiting
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Nodes under pressure wait for the eviction budget, 2 at present.
