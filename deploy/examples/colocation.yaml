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
    # All pods together get 80% of real allocatable, where a quota does online pods no harm.
    # To have that limit on every node:
    # thresholdPercent: 80
    latencyGuard:
      target: 2ms # at most 1 in 200 of an online pod's waits for a CPU may be longer
  batch: # the share of unused resources published as kubernetes.io/batch-cpu and batch-memory
    cpuPercent: 60
    memoryPercent: 50
  # Lets pods annotated plimsoll.dev/cpu-burst: "true" spend the CPU limit that they left unused.
  # burst: {}
  # Reclaims best-effort pods' page cache before online pods'.
  # cacheFirst: {}
