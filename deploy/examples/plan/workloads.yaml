# Only the parts that a plan reads.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: 60
  template:
    spec:
      containers:
        - name: web
          resources:
            requests: {cpu: 500m, memory: 1Gi}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: archive
spec:
  replicas: 4
  template:
    spec:
      containers:
        - name: archive
          resources:
            requests: {cpu: 250m, memory: 2Gi}
            limits: {example.com/fuse: 1}
