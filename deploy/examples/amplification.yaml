# Lets the scheduler place more on the nodes labelled
# katalyst.kubewharf.io/overcommit_node_pool=general, as far as their real load allows.
apiVersion: overcommit.katalyst.kubewharf.io/v1alpha1
kind: NodeOvercommitConfig
metadata:
  name: general
  # To see what it would do first:
  # annotations: {plimsoll.dev/observe: "true"}
spec:
  nodeOvercommitSelectorVal: general
  overcommitStrategyType: dynamic
  resourceOvercommitRatio: # the most that a node is ever amplified
    cpu: "2"
    memory: "1.25"
  targetLoadThreshold: # percent of real allocatable to aim at
    cpu: 70
    memory: 80
