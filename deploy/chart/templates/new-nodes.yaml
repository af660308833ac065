{{- $version := include "plimsoll.policyVersion" . }}
{{- if and $version (not .Values.observeOnly) }}
# Amplifies a Node of an autoscaled pool as it is created, or when it first reports its size. The
# controller lists each pool's ratios in an annotation on Plimsoll's Namespace.
apiVersion: admissionregistration.k8s.io/{{ $version }}
kind: MutatingAdmissionPolicy
metadata:
  name: plimsoll-new-nodes
spec:
  # A node that this misses starts at its real size, and its agent amplifies it later.
  failurePolicy: Ignore
  reinvocationPolicy: Never
  paramKind: {apiVersion: v1, kind: Namespace}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [nodes]}
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes/status]}
  matchConditions:
    {{- include "plimsoll.newNodeConditions" . | nindent 4 }}
    - name: table-of-version-1
      expression: params != null && params.metadata.?annotations[?'plimsoll.dev/new-node-ratios'].orValue('').startsWith('1\n')
  variables:
    - name: lines
      expression: params.metadata.annotations['plimsoll.dev/new-node-ratios'].split('\n')
    # The node's labels under the keys that policies select by.
    - name: signature
      expression: >-
        variables.lines[1].split(',').filter(key, key in object.metadata.labels)
          .map(key, key + '=' + object.metadata.labels[key]).join(',')
    # The node's line, or none: its labels, the two ratios, and the pool's largest pod.
    - name: entries
      expression: variables.lines.filter(line, line.startsWith(variables.signature + ' ')).map(line, line.split(' '))
    - name: real
      expression: "{'capacity': dyn(object).status.capacity, 'allocatable': dyn(object).status.allocatable}"
    # Millicores and bytes. A machine that is smaller than the largest pod keeps its real size.
    - name: amounts
      expression: >-
        [
          double(int(quantity(variables.real.allocatable.cpu).asApproximateFloat() * 1000.0 + 0.5)),
          double(int(quantity(variables.real.allocatable.memory).asApproximateFloat() + 0.5))
        ]
    - name: amplified
      expression: >-
        [0, 1].map(index, string(int(0.000001 + variables.amounts[index] *
          (variables.amounts[index] < double(variables.entries[0][index + 3]) ? 1.0 : double(variables.entries[0][index + 1])))))
    - name: allocatable
      expression: "{'cpu': variables.amplified[0] + 'm', 'memory': variables.amplified[1]}"
    - name: resources
      expression: "size(variables.entries) == 1 ? ['cpu', 'memory'] : []"
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          size(variables.entries) == 1 && !has(object.metadata.annotations)
            ? [JSONPatch{op: 'add', path: '/metadata/annotations', value: {'plimsoll.dev/computed-for-cpu': ''}}]
            : []
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          {{- range $annotation, $value := dict
            "katalyst.kubewharf.io~1original_capacity_" "variables.real.capacity"
            "katalyst.kubewharf.io~1original_allocatable_" "variables.real.allocatable"
            "katalyst.kubewharf.io~1overcommit_capacity_" "variables.real.capacity"
            "katalyst.kubewharf.io~1overcommit_allocatable_" "variables.allocatable"
            "plimsoll.dev~1computed-for-" "variables.real.allocatable" }}
          variables.resources.map(r, JSONPatch{op: 'add', path: '/metadata/annotations/{{ $annotation }}' + r, value: {{ $value }}[r]}) +
          {{- end }}
          variables.resources.map(r, JSONPatch{op: 'add', path: '/status/allocatable/' + r, value: variables.allocatable[r]})
---
apiVersion: admissionregistration.k8s.io/{{ $version }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: plimsoll-new-nodes
spec:
  policyName: plimsoll-new-nodes
  paramRef: {name: {{ quote .Release.Namespace }}, parameterNotFoundAction: Allow}
{{- end }}
