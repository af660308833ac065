{{- with include "plimsoll.policyVersion" . }}
# Turns new pods' requests into batch resources, for each ColocationPolicy whose status says so.
apiVersion: admissionregistration.k8s.io/{{ . }}
kind: MutatingAdmissionPolicy
metadata:
  name: plimsoll-batch
spec:
  failurePolicy: Ignore
  reinvocationPolicy: Never
  paramKind: {apiVersion: plimsoll.dev/v1alpha1, kind: ColocationPolicy}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  matchConditions:
    - name: selected
      expression: >-
        params != null && has(params.status) && has(params.status.conversion) &&
        request.namespace in params.status.conversion.namespaces &&
        params.status.conversion.labels.all(test, test.negated != (
          has(object.metadata.labels) && test.key in object.metadata.labels &&
          (size(test.values) == 0 || object.metadata.labels[test.key] in test.values)))
    - name: no-system-pod
      expression: >-
        !request.namespace.matches('^kube-|^openshift|-system$') && request.namespace != '{{ $.Release.Namespace }}' &&
        !object.spec.?priorityClassName.orValue('').startsWith('system-') &&
        !object.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind.endsWith('DaemonSet'))
    # A pod that skips the scheduler could land on a node with no batch resources.
    - name: scheduled-by-its-containers
      expression: "!has(object.spec.nodeName) && !has(object.spec.resources)"
  variables:
    {{- range list "initContainers" "containers" }}
    - name: {{ . }}
      expression: dyn(object).spec.?{{ . }}.orValue([])
    {{- end }}
    - name: all
      expression: variables.initContainers + variables.containers
    # The API server has made each limit a request too, where there was none.
    - name: applies
      expression: >-
        variables.all.exists(c, c.?resources.?requests.orValue({}).exists(name, name in ['cpu', 'memory'])) &&
        !variables.all.exists(c, c.?resources.?requests.orValue({}).exists(name, name.matches('^hugepages-|^kubernetes.io/batch-')))
    - name: converts
      expression: variables.applies && !params.status.conversion.observe
    - name: originals
      expression: >-
        '{' + variables.all.map(c, '"' + c.name + '":{' + ['requests', 'limits'].map(field,
          '"' + field + '":{' + ['cpu', 'memory'].filter(name, c.?resources[?field][?name].hasValue())
            .map(name, '"' + name + '":"' + c.resources[field][name] + '"').join(',') + '}').join(',') + '}').join(',') + '}'
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          (variables.applies && !has(object.metadata.annotations) ? [JSONPatch{op: 'add', path: '/metadata/annotations', value: {}}] : []) +
          (variables.applies ? [JSONPatch{
            op: 'add',
            path: '/metadata/annotations/plimsoll.dev~1batch-' + (variables.converts ? 'converted' : 'observed') + '-by',
            value: string(params.metadata.name)
          }] : []) +
          (variables.converts ? [JSONPatch{op: 'add', path: '/metadata/annotations/plimsoll.dev~1original-resources', value: variables.originals}] : [])
          {{- /* A zero stays in each value's place, or a LimitRange would fill the gap. A batch limit under 10 would be read as cores. */}}
          {{- range $list := list "initContainers" "containers" }}
          {{- range $field := list "requests" "limits" }}
          {{- range $name := list "cpu" "memory" }}
          {{- $value := printf "c.resources.%s.%s" $field $name }}
          {{- $millis := printf "[int(quantity(%s).asApproximateFloat() * 1000.0 + 0.5)].map(m, string(m > 0 && m < 10 ? 10 : m))[0]" $value }}
          {{- range $key, $new := dict $name "'0'" (printf "kubernetes.io~1batch-%s" $name) (ternary $millis (printf "string(%s)" $value) (eq $name "cpu")) }}
          + variables.{{ $list }}.transformList(i, c, variables.converts && c.?resources.?{{ $field }}.?{{ $name }}.hasValue(),
            JSONPatch{op: 'add', path: '/spec/{{ $list }}/' + string(i) + '/resources/{{ $field }}/{{ $key }}', value: {{ $new }}})
          {{- end }}
          {{- end }}
          {{- end }}
          {{- end }}
---
apiVersion: admissionregistration.k8s.io/{{ . }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: plimsoll-batch
spec:
  policyName: plimsoll-batch
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
{{- end }}
