apiVersion: v1
kind: ConfigMap
metadata: {name: volcano-agent-configuration, namespace: kube-system}
data:
  colocation-config: |
    {"globalConfig": {}, "nodesConfig": [{"selector": {}, "cpuThrottlingConfig": {
      "enable": true,
      "cpuThrottlingThreshold": 80, # of allocatable
      "cpuRecoverLimitPercent": 10, "cpuJitterLimitPercent": 1}}]}
