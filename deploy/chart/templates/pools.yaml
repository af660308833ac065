# The controller publishes each pool's ratio and reserve here, and the agents watch it.
apiVersion: v1
kind: ConfigMap
metadata:
  name: plimsoll-pools
  namespace: {{ .Release.Namespace }}
---
# The controller keeps each pool's last week here.
apiVersion: v1
kind: ConfigMap
metadata:
  name: plimsoll-pool-history
  namespace: {{ .Release.Namespace }}
