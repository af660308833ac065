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
  # In any window, the share of the nodes that may evict, and of one workload's pods that may go.
  # One always may, and 100 lifts a limit. A memory emergency never waits.
  budget: {window: 5m, nodesPercent: 10, workloadPercent: 25}
  # Lets an agent's token evict only on its own node. Every eviction, by anyone, then takes a pass
  # over the pods of its namespace.
  confine: true
# How the amplified size reaches a Node: policy, webhook, or auto for the policy where it is served.
admission: auto
# The highest ratios that a policy may ask for.
caps: {cpu: 3, memory: 2}
# The load, in percent, that stops new pods where no NodeSchedulingConfig matches: {cpu: 80, memory: 90}.
stopLine: {}
# The one namespace in which AdminQoSConfiguration and KatalystCustomConfig count.
katalystNamespace: katalyst-system
# Puts every taint's key under the prefix that Cluster Autoscaler ignores: true, false, or auto
# for as long as it is seen to run.
autoscalerTaints: auto
# Workloads, as NAMESPACE/NAME, that are or are not another amplifier or throttler, whatever they look like.
otherAgents: {include: [], exclude: []}
# The namespaces whose pods may exempt themselves from eviction with system_cores.
# Empty: kube-system, Plimsoll's own and katalystNamespace. ["*"]: any.
systemCoresNamespaces: []
# Kubelet's evictionHard for memory.available, such as 500Mi or 5%. It is needed only where kubelet
# sets no limit on the kubepods cgroup, from which the agent would work it out. Empty: 100Mi.
kubeletEvictionThreshold: ""
log: {level: info, format: text}

crds:
  # A CRD that something else installed is left alone either way. None is ever deleted.
  install: true
  # The names of such CRDs, for Argo CD and `helm template`, which cannot see the cluster.
  skip: []
nodeOverlays:
  # For a cluster without Karpenter: adds the NodeOverlay CRD, and has the controller set Ready.
  enabled: false

# For the history of workloads that a node has not seen.
prometheus:
  url: ""
  # The labels of this cluster's series, where the server holds several: {cluster: prod}.
  labels: {}
  # Secrets in Plimsoll's namespace, with the keys token, ca.crt and headers.
  tokenSecret: ""
  caSecret: ""
  headersSecret: ""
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
  # Lets the agent give best-effort threads a long time slice, so that online pods preempt them.
  hostPID: true
  # A second, tiny container that takes CPU bursts and the best-effort quota away if the agent dies.
  # Without it no pod gets a burst.
  burstGuard: true
  stateDir: /var/lib/plimsoll
  # auto, ebpf or files.
  sensor: auto
  port: 9780
  # On Bottlerocket, {type: super_t} lets it reach D-Bus.
  seLinuxOptions: {}

controller:
  replicas: 2
  # It requests nothing: packed nodes have nothing free, and a new replica would have to preempt a pod.
  resources:
    requests: {cpu: "0", memory: "0"}
    limits: {memory: 256Mi}
  # Only this class is shielded from the OOM killer.
  priorityClassName: system-node-critical
  port: 9781
  # A private GKE cluster's control plane reaches only this port and 443.
  webhookPort: 10250
  # For a control plane that cannot reach pods. Change webhookPort too, since kubelet has it.
  hostNetwork: false
  nodeSelector: {}
  # Besides those of Plimsoll's own taints.
  tolerations: []
  deadAgentAfter: 5m

# How `helm uninstall` runs `plimsoll release`.
release:
  # auto, always or never. With auto there is no hook where the chart is only rendered, since
  # `kubectl apply` would run it at once.
  hook: auto
  drain: false
  force: false
  timeout: 4m
