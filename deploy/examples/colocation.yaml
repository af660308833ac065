# Best-effort pods get the CPU that online pods leave idle, and give it back when those need it.
apiVersion: plimsoll.dev/v1alpha1
kind: ColocationPolicy
metadata:
  name: general
spec:
  nodeSelector:
    matchLabels:
      katalyst.kubewharf.io/overcommit_node_pool: general
  cpu:
    thresholdPercent: 80 # online and best-effort use together, of real allocatable
    idleClass: true
    latencyGuard:
      target: 2ms # the mean wait for a CPU that online pods may see
  batch: # the share of unused resources offered as kubernetes.io/batch-cpu and batch-memory
    cpuPercent: 60
    memoryPercent: 50
