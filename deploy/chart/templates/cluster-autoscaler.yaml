# The controller writes here whether Cluster Autoscaler runs, and the agents watch it.
apiVersion: v1
kind: ConfigMap
metadata:
  name: plimsoll-cluster-autoscaler
  namespace: {{ .Release.Namespace }}
