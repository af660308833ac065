# The controller may evict only its own replicas, and only annotate its Namespace.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: plimsoll-controller-confinement
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ quote .Release.Namespace }}}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/eviction]}
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [namespaces]}
  matchConditions:
    - name: by-the-controller
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:plimsoll-controller'
  variables:
    - name: versions
      expression: "[dyn(oldObject), dyn(object)]"
    # Each part, before and after, and the keys of it that may differ.
    - name: parts
      expression: >-
        [
          [dyn(variables.versions.map(n, n.metadata)), dyn('^(annotations|managedFields|resourceVersion)$')],
          [dyn(variables.versions.map(n, n.metadata.?annotations.orValue({}))), dyn('^plimsoll[.]dev/(largest-|new-node-ratios$)')]
        ]
  validations:
    - message: the controller may evict only its own replicas
      expression: request.operation != 'CREATE' || request.name.startsWith('plimsoll-controller-')
    - message: the controller may change only its own annotations
      expression: >-
        request.operation != 'UPDATE' ||
        variables.parts.all(part, part[0].all(one, one.all(key,
          key.matches(part[1]) || part[0].all(other, key in other && other[key] == one[key]))))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: plimsoll-controller-confinement
spec:
  policyName: plimsoll-controller-confinement
  validationActions: [Deny]
