apiVersion: config.katalyst.kubewharf.io/v1alpha1
kind: KatalystCustomConfig
metadata: {name: katalyst-config, namespace: katalyst-system}
spec:
  targetType: {group: config.katalyst.kubewharf.io, version: v1alpha1, resource: adminqosconfigurations}
  nodeLabelSelectorAllowedKeyList:
    - {priority: 10, keyList: [katalyst.kubewharf.io/overcommit_node_pool]}
---
apiVersion: config.katalyst.kubewharf.io/v1alpha1
kind: AdminQoSConfiguration
metadata: {name: katalyst-config, namespace: katalyst-system}
spec:
  priority: 10
  nodeLabelSelector: katalyst.kubewharf.io/overcommit_node_pool=test-pool
  config:
    evictionConfig:
      memoryPressureEvictionConfig: {enableNumaLevelEviction: true, evictionWorkloadScope: declaredEvictable}
      cpuSystemPressureEvictionConfig:
        evictionWorkloadScope: declaredEvictable
        enableCPUSystemPressureEviction: true
        usageUpperBoundRatio: 0.8
