# RBAC cannot say "its own Node", or "only these fields". This does.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: plimsoll-confinement
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes, nodes/status]}
  matchConditions:
    - name: by-plimsoll
      expression: >-
        request.userInfo.username in ['system:serviceaccount:{{ .Release.Namespace }}:plimsoll-agent',
          'system:serviceaccount:{{ .Release.Namespace }}:plimsoll-controller']
  variables:
    - name: versions
      expression: "[dyn(oldObject), dyn(object)]"
    # Each part, before and after, and the keys of it that may differ.
    - name: parts
      expression: >-
        [
          [dyn(variables.versions.map(n, n.metadata)), dyn('^(annotations|managedFields|resourceVersion|generation)$')],
          [dyn(variables.versions.map(n, n.metadata.?annotations.orValue({}))), dyn(
            '^(plimsoll[.]dev/(computed-for-(cpu|memory)|batch|cpu-manager|move|suspended-taints|cordoned|overfull|allow-report-until)|katalyst[.]kubewharf[.]io/' +
            '((original|overcommit)_(capacity|allocatable)_(cpu|memory)|(realtime_|predict_)?(cpu|memory)_overcommit_ratio))$')],
          [dyn(variables.versions.map(n, n.?spec.orValue({}))), dyn('^(taints|unschedulable)$')],
          [dyn(variables.versions.map(n, n.?status.orValue({}))), dyn('^(capacity|allocatable)$')],
          [dyn(variables.versions.map(n, n.?status.?capacity.orValue({}))), dyn('^(kubernetes[.]io/batch-)?(cpu|memory)$')],
          [dyn(variables.versions.map(n, n.?status.?allocatable.orValue({}))), dyn('^(kubernetes[.]io/batch-)?(cpu|memory)$')]
        ]
    - name: otherTaints
      expression: >-
        variables.versions.map(n, n.?spec.?taints.orValue([]).filter(t,
          !(t.effect == 'NoSchedule' && t.key in {{ splitList " " (include "plimsoll.taints" .) | toJson }}) &&
          !(t.effect == 'PreferNoSchedule' && t.key in {{ splitList " " (include "plimsoll.softTaints" .) | toJson }})))
    - name: cordoned
      expression: variables.versions.map(n, n.?spec.?unschedulable.orValue(false) == true)
    - name: cordonIsOwn
      expression: variables.versions.map(n, 'plimsoll.dev/cordoned' in n.metadata.?annotations.orValue({}))
  validations:
    - message: an agent may change only the Node that it runs on
      expression: >-
        request.userInfo.username.endsWith(':plimsoll-controller') ||
        request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([]) == [object.metadata.name]
    - message: Plimsoll may change only its own annotations, and the Node's CPU, memory and batch resources
      expression: >-
        variables.parts.all(part, part[0].all(one, one.all(key,
          key.matches(part[1]) || part[0].all(other, key in other && other[key] == one[key]))))
    - message: Plimsoll may change only its own annotations and its own cordon, which has the annotation plimsoll.dev/cordoned
      expression: >-
        variables.cordoned[0] == variables.cordoned[1]
          ? variables.cordonIsOwn[0] || !variables.cordonIsOwn[1]
          : (variables.cordoned[1] ? variables.cordonIsOwn[1] : variables.cordonIsOwn[0])
    - message: Plimsoll may change only its own taints
      expression: variables.otherTaints[0] == variables.otherTaints[1]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: plimsoll-confinement
spec:
  policyName: plimsoll-confinement
  validationActions: [Deny]
