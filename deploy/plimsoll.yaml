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
            requests: {cpu: 100m, memory: 96Mi}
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
# Copies the amplified size from the agent's annotations into every status update, and keeps
# kubelet's own figures beside them. It runs inside the API server, so it cannot be down.
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicy
metadata:
  name: plimsoll-amplification
spec:
  failurePolicy: Ignore
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes/status]}
  matchConditions:
    - name: amplified-by-plimsoll
      expression: has(object.metadata.annotations) && 'plimsoll.dev/computed-for-cpu' in object.metadata.annotations
  variables:
    - name: notes
      expression: object.metadata.annotations
    - name: new
      expression: "{'capacity': object.status.capacity, 'allocatable': object.status.allocatable}"
    - name: old
      expression: "{'capacity': oldObject.status.capacity, 'allocatable': oldObject.status.allocatable}"
    - name: figures
      expression: "[['capacity', 'cpu'], ['capacity', 'memory'], ['allocatable', 'cpu'], ['allocatable', 'memory']]"
    # A figure is kubelet's own only if kubelet sent it, and did not just send back the stored one.
    - name: reported
      expression: >-
        variables.figures.filter(f, 'system:nodes' in request.userInfo.groups &&
          variables.new[f[0]][f[1]] != variables.old[f[0]][f[1]])
    # Where the real allocatable is below what the values were computed for, the node gains no room.
    - name: shrunk
      expression: >-
        ['cpu', 'memory'].filter(r,
          quantity(['allocatable', r] in variables.reported ? variables.new['allocatable'][r]
            : variables.notes['katalyst.kubewharf.io/original_allocatable_' + r])
          .isLessThan(quantity(variables.notes['plimsoll.dev/computed-for-' + r])))
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          variables.reported.map(f, JSONPatch{
            op: 'add',
            path: '/metadata/annotations/katalyst.kubewharf.io~1original_' + f[0] + '_' + f[1],
            value: variables.new[f[0]][f[1]]
          }) + variables.figures.map(f, JSONPatch{
            op: 'add',
            path: '/status/' + f[0] + '/' + f[1],
            value: f[1] in variables.shrunk && quantity(variables.old[f[0]][f[1]]).isLessThan(
                quantity(variables.notes['katalyst.kubewharf.io/overcommit_' + f[0] + '_' + f[1]]))
              ? variables.old[f[0]][f[1]]
              : variables.notes['katalyst.kubewharf.io/overcommit_' + f[0] + '_' + f[1]]
          })
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: plimsoll-amplification
spec:
  policyName: plimsoll-amplification
