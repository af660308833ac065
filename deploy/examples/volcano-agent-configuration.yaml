# Colocation in Volcano's form. Applying it replaces Volcano's own ConfigMap, if there is one.
# A ColocationPolicy that matches a node wins over it.
apiVersion: v1
kind: ConfigMap
metadata:
  namespace: kube-system
  name: volcano-agent-configuration
data:
  colocation-config: |
    {
      "globalConfig": {
        "cpuThrottlingConfig": {"enable": false, "cpuThrottlingThreshold": 75}
      },
      "nodesConfig": [{
        "selector": {"matchLabels": {"katalyst.kubewharf.io/overcommit_node_pool": "general"}},
        "cpuThrottlingConfig": {"enable": true},
        "overSubscriptionConfig": {"enable": true, "overSubscriptionTypes": "cpu,memory"}
      }]
    }
