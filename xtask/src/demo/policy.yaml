# Best-effort pods get what online pods leave of 80% of the machine.
apiVersion: plimsoll.dev/v1alpha1
kind: ColocationPolicy
metadata:
  name: demo
spec:
  cpu:
    thresholdPercent: 80
---
# The node may look up to three times its size while real load allows it.
apiVersion: overcommit.katalyst.kubewharf.io/v1alpha1
kind: NodeOvercommitConfig
metadata:
  name: demo
spec:
  nodeOvercommitSelectorVal: demo
  resourceOvercommitRatio:
    cpu: "3"
  overcommitStrategyType: dynamic
  targetLoadThreshold:
    cpu: 80
