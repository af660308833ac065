kind: Node
metadata: {name: a, labels: {katalyst.kubewharf.io/overcommit_node_pool: general}}
status: {allocatable: {cpu: 10, memory: 40Gi, pods: 110}}
