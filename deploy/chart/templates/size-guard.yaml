# A kubelet that starts kills the pods that do not fit its stored Node. This keeps the real size
# from being stored when a call to the webhook fails, or admission is missing.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: plimsoll-size-guard
  {{- include "plimsoll.keptUntilRelease" . | nindent 2 }}
spec:
  # An annotation that cannot be read must not silence a kubelet.
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes/status]}
  matchConditions:
    # The first annotation is written with the amplified size, so no bind can outrun it. The second
    # also covers a Node that Katalyst amplified.
    - name: marked
      expression: >-
        has(object.metadata.annotations) &&
        ['plimsoll.dev/computed-for-cpu', 'plimsoll.dev/overfull'].exists(key, key in object.metadata.annotations)
  variables:
    - name: annotations
      expression: object.metadata.annotations
    # A cut lowers the annotation first, and a machine that shrinks keeps its stored size.
    - name: losesAmplification
      expression: >-
        ['cpu', 'memory'].exists(resource,
          [
            oldObject.status.allocatable[resource],
            variables.annotations['katalyst.kubewharf.io/overcommit_allocatable_' + resource]
          ].all(size,
            quantity(size).isGreaterThan(quantity(object.status.allocatable[resource])) &&
            quantity(size).isGreaterThan(quantity(variables.annotations['katalyst.kubewharf.io/original_allocatable_' + resource]))))
    # The agent lets a node become Ready, once kubelet has admitted its pods. Both times are by the
    # node's clock.
    - name: isLetThrough
      expression: >-
        'plimsoll.dev/allow-report-until' in variables.annotations &&
        object.status.?conditions.orValue([]).exists(condition,
          condition.type == 'Ready' && condition.status == 'True' &&
          condition.?lastHeartbeatTime.orValue(null) != null &&
          timestamp(condition.lastHeartbeatTime) <= timestamp(variables.annotations['plimsoll.dev/allow-report-until']))
  validations:
    - expression: "!variables.losesAmplification || variables.isLetThrough"
      message: >-
        this update would take away the Node's amplified size, so kubelet would kill pods when it next starts;
        `plimsoll doctor` says why admission did not amplify it
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: plimsoll-size-guard
  {{- include "plimsoll.keptUntilRelease" . | nindent 2 }}
spec:
  policyName: plimsoll-size-guard
  validationActions: [Deny]
---
# Kubelet would register a deleted Node again at its real size.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: plimsoll-node-deletion
  {{- include "plimsoll.keptUntilRelease" . | nindent 2 }}
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [DELETE], resources: [nodes]}
  matchConditions:
    - name: overfull
      expression: >-
        has(oldObject.metadata.annotations) &&
        ['plimsoll.dev/overfull', 'katalyst.kubewharf.io/overcommit_allocatable_cpu'].all(key, key in oldObject.metadata.annotations)
    # A cloud's controller deletes the Node of a machine that is gone, which is not Ready.
    - name: ready
      expression: oldObject.status.?conditions.orValue([]).exists(c, c.type == 'Ready' && c.status == 'True')
  validations:
    # Karpenter deletes first and drains afterwards. Cluster Autoscaler may have stopped the
    # machine, and with it the agent that would remove the mark.
    - expression: >-
        'karpenter.sh/termination' in oldObject.metadata.?finalizers.orValue([]) ||
        oldObject.spec.?taints.orValue([]).exists(taint, taint.key == 'ToBeDeletedByClusterAutoscaler')
      message: >-
        this Node's pods request more than its real size, and kubelet would kill some when it registers again;
        drain it first, or stop the machine and wait until the Node is not Ready
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: plimsoll-node-deletion
  {{- include "plimsoll.keptUntilRelease" . | nindent 2 }}
spec:
  policyName: plimsoll-node-deletion
  validationActions: [Deny]
---
# The agent reads kubelet's Lease, to see that it is running steadily.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: plimsoll-size-guard
  namespace: kube-node-lease
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: plimsoll-size-guard
  namespace: kube-node-lease
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: plimsoll-size-guard}
subjects:
  - {kind: ServiceAccount, name: plimsoll-agent, namespace: {{ .Release.Namespace }}}
