apiVersion: scheduling.vke.volcengine.com/v1beta1
kind: NodeSchedulingConfig
metadata: {name: stop-line}
spec:
  targetLoadThreshold: {cpu: 70, memory: 70}
  nodeSelector:
    matchLabels: {katalyst.kubewharf.io/overcommit_node_pool: test-pool}
