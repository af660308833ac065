apiVersion: overcommit.katalyst.kubewharf.io/v1alpha1
kind: NodeOvercommitConfig
metadata: {name: nodeovercommit-test}
spec:
  nodeOvercommitSelectorVal: test-pool
  overcommitStrategyType: dynamic
  targetLoadThreshold: {cpu: 80, memory: 90}
  resourceOvercommitRatio: {cpu: 2, memory: 1.5}
