# Relieves a node of the pool that is short of CPU or memory, by evicting one annotated pod at a time.
apiVersion: v1
kind: Namespace
metadata:
  name: katalyst-system
---
# Says which label the object below may select by, and at which priority.
apiVersion: config.katalyst.kubewharf.io/v1alpha1
kind: KatalystCustomConfig
metadata:
  name: pool-selectors
  namespace: katalyst-system
spec:
  targetType:
    group: config.katalyst.kubewharf.io
    version: v1alpha1
    resource: adminqosconfigurations
  nodeLabelSelectorAllowedKeyList:
    - priority: 1
      keyList: [katalyst.kubewharf.io/overcommit_node_pool]
---
apiVersion: config.katalyst.kubewharf.io/v1alpha1
kind: AdminQoSConfiguration
metadata:
  name: general
  namespace: katalyst-system
spec:
  priority: 1
  nodeLabelSelector: katalyst.kubewharf.io/overcommit_node_pool=general
  config:
    evictionConfig:
      cpuSystemPressureEvictionConfig:
        enableCPUSystemPressureEviction: true
        # Only pods annotated katalyst.kubewharf.io/evictable: "true".
        evictionWorkloadScope: declaredEvictable
        usageUpperBoundRatio: 0.9
        evictionCoolDownTime: 5m
      memoryPressureEvictionConfig:
        evictionWorkloadScope: declaredEvictable
