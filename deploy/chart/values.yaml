image:
  repository: localhost/plimsoll
  # The default is the chart's version.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The nodes that get an agent, such as {vke.node.katalyst.deploy: "true"}.
nodeSelector: {}
# Every policy only reports what it would do.
observeOnly: false
eviction:
  # With false, agents lack the right to evict. They still taint, and report whom they would evict.
  enabled: true
# How the amplified size reaches a Node: policy, webhook, or auto for the policy where it is served.
admission: auto
# The highest ratios that a policy may ask for.
caps: {cpu: 3, memory: 2}
# The stop line, in percent, of nodes that no NodeSchedulingConfig matches: {cpu: 80, memory: 90}.
stopLine: {}
# The one namespace in which AdminQoSConfiguration and KatalystCustomConfig count.
katalystNamespace: katalyst-system
log: {level: info, format: text}

crds:
  # A CRD that something else installed is left alone either way. None is ever deleted.
  install: true
nodeOverlays:
  # For a cluster without Karpenter: adds the NodeOverlay CRD, and has the controller set Ready.
  enabled: false

# For the history of workloads that a node has not seen.
prometheus:
  url: ""
  # Secrets in Plimsoll's namespace, with the keys token and ca.crt.
  tokenSecret: ""
  caSecret: ""
  timeout: 30s
podMonitor:
  # Needs the Prometheus Operator.
  enabled: false
  labels: {}

agent:
  # No CPU limit: a throttled agent would be late exactly when it is needed.
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {memory: 256Mi}
  priorityClassName: system-node-critical
  tolerations:
    - operator: Exists
  # Mounts the host's D-Bus, which only the systemd cgroup driver needs.
  systemd: true
  stateDir: /var/lib/plimsoll
  # auto, ebpf or files.
  sensor: auto

controller:
  replicas: 2
  # It asks for no room: during an outage of the webhook, packed nodes have none, and it would have
  # to preempt a pod to end the outage.
  resources:
    requests: {cpu: "0", memory: "0"}
    limits: {memory: 256Mi}
  priorityClassName: system-cluster-critical
  nodeSelector: {}
  # Besides those of Plimsoll's own taints.
  tolerations: []
  deadAgentAfter: 5m

# How `helm uninstall` runs `plimsoll release`.
release:
  drain: false
  force: false
  timeout: 4m
