apiVersion: v1
kind: Namespace
metadata:
  name: plimsoll-system
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: plimsoll-agent
  namespace: plimsoll-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: plimsoll-policy-reader
rules:
  - apiGroups: [overcommit.katalyst.kubewharf.io]
    resources: [nodeovercommitconfigs]
    verbs: [list, watch]
  - apiGroups: [scheduling.vke.volcengine.com]
    resources: [nodeschedulingconfigs]
    verbs: [list, watch]
  - apiGroups: [config.katalyst.kubewharf.io]
    resources: [adminqosconfigurations, katalystcustomconfigs]
    verbs: [list, watch]
  - apiGroups: [plimsoll.dev]
    resources: [colocationpolicies]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [volcano-agent-configuration]
    verbs: [list, watch]
  # To see whether the installed CRD can store an eviction scope.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [adminqosconfigurations.config.katalyst.kubewharf.io]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: plimsoll-policy-reader
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: plimsoll-policy-reader}
subjects:
  - {kind: ServiceAccount, name: plimsoll-controller, namespace: plimsoll-system}
  - {kind: ServiceAccount, name: plimsoll-agent, namespace: plimsoll-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: plimsoll-agent
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods/eviction, events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: plimsoll-agent
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: plimsoll-agent}
subjects:
  - {kind: ServiceAccount, name: plimsoll-agent, namespace: plimsoll-system}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: plimsoll-agent
  namespace: plimsoll-system
  labels: {app.kubernetes.io/name: plimsoll, app.kubernetes.io/component: agent}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: plimsoll, app.kubernetes.io/component: agent}
  template:
    metadata:
      labels: {app.kubernetes.io/name: plimsoll, app.kubernetes.io/component: agent}
    spec:
      serviceAccountName: plimsoll-agent
      priorityClassName: system-node-critical
      nodeSelector: {kubernetes.io/os: linux}
      tolerations:
        - operator: Exists
      containers:
        - name: agent
          image: localhost/plimsoll:latest
          imagePullPolicy: IfNotPresent
          args: [agent, "--listen=0.0.0.0:9780", --cgroup-root=/host/cgroup]
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          ports:
            - {name: metrics, containerPort: 9780}
          # No CPU limit: a throttled agent would be late exactly when it is needed.
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            limits: {memory: 256Mi}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            initialDelaySeconds: 30
            periodSeconds: 20
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          securityContext:
            privileged: true
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: cgroup, mountPath: /host/cgroup}
            - {name: dbus, mountPath: /var/run/dbus, readOnly: true}
            - {name: state, mountPath: /var/lib/plimsoll}
      volumes:
        - name: cgroup
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        - name: dbus
          hostPath: {path: /run/dbus, type: DirectoryOrCreate}
        - name: state
          hostPath: {path: /var/lib/plimsoll, type: DirectoryOrCreate}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: plimsoll-controller
  namespace: plimsoll-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: plimsoll-controller
rules:
  # For each policy's status, and the annotation with its last good version.
  - apiGroups: [overcommit.katalyst.kubewharf.io]
    resources: [nodeovercommitconfigs, nodeovercommitconfigs/status]
    verbs: [patch]
  - apiGroups: [scheduling.vke.volcengine.com]
    resources: [nodeschedulingconfigs, nodeschedulingconfigs/status]
    verbs: [patch]
  - apiGroups: [config.katalyst.kubewharf.io]
    resources:
      - adminqosconfigurations
      - adminqosconfigurations/status
      - katalystcustomconfigs
      - katalystcustomconfigs/status
    verbs: [patch]
  - apiGroups: [plimsoll.dev]
    resources: [colocationpolicies, colocationpolicies/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [volcano-agent-configuration]
    verbs: [patch]
  # To warn of Cluster Autoscaler and of Katalyst's CRD, and to leave a running Katalyst its status.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [cluster-autoscaler-status]
    verbs: [list, watch]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [nodeovercommitconfigs.overcommit.katalyst.kubewharf.io]
    verbs: [list, watch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list, watch]
  # For nodes whose agent is dead.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [plimsoll-webhook]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: plimsoll-controller
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: plimsoll-controller}
subjects:
  - {kind: ServiceAccount, name: plimsoll-controller, namespace: plimsoll-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: plimsoll-controller
  namespace: plimsoll-system
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
  # To keep room for a dead agent's successor.
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: plimsoll-controller
  namespace: plimsoll-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: plimsoll-controller}
subjects:
  - {kind: ServiceAccount, name: plimsoll-controller, namespace: plimsoll-system}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: plimsoll-controller
  namespace: plimsoll-system
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 1, maxSurge: 0}
  selector:
    matchLabels: {app.kubernetes.io/name: plimsoll, app.kubernetes.io/component: controller}
  template:
    metadata:
      labels: {app.kubernetes.io/name: plimsoll, app.kubernetes.io/component: controller}
    spec:
      serviceAccountName: plimsoll-controller
      priorityClassName: system-cluster-critical
      nodeSelector: {kubernetes.io/os: linux}
      # It is what clears these taints when an agent is dead.
      tolerations:
        - {key: plimsoll.dev/load, operator: Exists}
        - {key: node.katalyst.kubewharf.io/SystemCPU, operator: Exists}
        - {key: node.katalyst.kubewharf.io/MemoryPressure, operator: Exists}
        - {key: node.katalyst.kubewharf.io/NumaMemoryPressure, operator: Exists}
        - {key: volcano.sh/offline-job-evicting, operator: Exists}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: plimsoll, app.kubernetes.io/component: controller}
      containers:
        - name: controller
          image: localhost/plimsoll:latest
          imagePullPolicy: IfNotPresent
          args: [controller, "--listen=0.0.0.0:9781", "--webhook-listen=0.0.0.0:9443"]
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
          ports:
            - {name: metrics, containerPort: 9781}
            - {name: webhook, containerPort: 9443}
          # It asks for no room: during an outage of the webhook, packed nodes have none, and it
          # would have to preempt a pod to end the outage.
          resources:
            requests: {cpu: "0", memory: "0"}
            limits: {memory: 256Mi}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            initialDelaySeconds: 30
            periodSeconds: 20
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: plimsoll-controller
  namespace: plimsoll-system
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: plimsoll, app.kubernetes.io/component: controller}
