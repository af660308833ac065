# Amplified room would let one pod request more memory than any machine has. The controller keeps
# the largest node's sizes in annotations on Plimsoll's Namespace.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: plimsoll-pod-size
spec:
  failurePolicy: Ignore
  paramKind: {apiVersion: v1, kind: Namespace}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/resize]}
  matchConditions:
    - name: memory-is-amplified
      expression: params != null && 'plimsoll.dev/largest-real-memory' in params.metadata.?annotations.orValue({})
  variables:
    - name: real
      expression: params.metadata.annotations['plimsoll.dev/largest-real-memory']
    - name: amplified
      expression: params.metadata.annotations[?'plimsoll.dev/largest-amplified-memory'].orValue('0')
    # The bytes that the pod requests, before and after: the most of its running containers
    # together, of any init container, and of the pod as a whole.
    - name: bytes
      expression: >-
        [dyn(oldObject == null ? object : oldObject), dyn(object)].map(pod,
          [
            pod.spec.containers + pod.spec.?initContainers.orValue([]).filter(c, c.?restartPolicy.orValue('') == 'Always'),
            [pod.spec]
          ] + pod.spec.?initContainers.orValue([]).map(c, [c])
        ).map(groups, groups.map(group,
          group.map(c, quantity(c.?resources.?requests.?memory.orValue('0')).asApproximateFloat()).sum()
        ).max())
  validations:
    # A new pod that fits no amplified node either stays Pending, as it would without Plimsoll.
    - expression: >-
        variables.bytes[1] <= quantity(variables.real).asApproximateFloat() ||
        variables.bytes[1] > quantity(variables.amplified).asApproximateFloat() && oldObject == null ||
        variables.bytes[1] <= variables.bytes[0] && oldObject != null
      messageExpression: >-
        'the pod requests more memory than the largest node really has, ' + variables.real +
        '; lower the request, or add a larger node'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: plimsoll-pod-size
spec:
  policyName: plimsoll-pod-size
  paramRef: {name: {{ quote .Release.Namespace }}, parameterNotFoundAction: Allow}
  validationActions: [Deny]
