# Overcommits one pool as far as its real load allows, and guards it against overload.
apiVersion: plimsoll.dev/v1alpha1
kind: OvercommitPolicy
metadata:
  name: general
  # To see what it would do first:
  # annotations: {plimsoll.dev/observe: "true"}
spec:
  nodeSelector: # by a label that new nodes have too
    matchLabels: {karpenter.sh/nodepool: general}
  cpu: {maxRatio: 2, targetPercent: 70}
  memory: {maxRatio: 1.25, targetPercent: 80}
