# A commitment makes one family cheaper than its list price.
apiVersion: karpenter.sh/v1alpha1
kind: NodeOverlay
metadata:
  name: m6i-commitment
spec:
  weight: 10
  requirements:
    - {key: karpenter.k8s.aws/instance-family, operator: In, values: [m6i]}
    - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
  priceAdjustment: "-25%"
---
# A device plugin offers FUSE on every x86 node.
apiVersion: karpenter.sh/v1alpha1
kind: NodeOverlay
metadata:
  name: fuse
spec:
  requirements:
    - {key: kubernetes.io/arch, operator: In, values: [amd64]}
  capacity:
    example.com/fuse: 4
