# Taints a node of the pool with plimsoll.dev/load while its real load is at either threshold.
apiVersion: scheduling.vke.volcengine.com/v1beta1
kind: NodeSchedulingConfig
metadata:
  name: general
spec:
  targetLoadThreshold: # percent of real allocatable
    cpu: 75
    memory: 85
  nodeSelector:
    matchLabels:
      katalyst.kubewharf.io/overcommit_node_pool: general
