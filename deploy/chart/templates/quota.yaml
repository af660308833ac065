# GKE admits pods of these classes only where a quota names them. It limits nothing.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: plimsoll-critical-pods
  namespace: {{ .Release.Namespace }}
spec:
  hard: {pods: 1G}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical]}
