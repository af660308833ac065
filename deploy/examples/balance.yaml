# Steers new pods away from nodes above the threshold, and moves pods off those that stay above it.
# Only pods that an eviction policy allows are moved: see pressure-eviction.yaml.
apiVersion: plimsoll.dev/v1alpha1
kind: BalancePolicy
metadata:
  name: general
spec:
  nodeSelector:
    matchLabels:
      katalyst.kubewharf.io/overcommit_node_pool: general
  line:
    cpuPercent: 70
    memoryPercent: 85
  rebalance:
    enabled: true
    after: 10m
