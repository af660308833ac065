{{- with include "plimsoll.policyVersion" . }}
# Turns new pods' requests into batch resources, for each ColocationPolicy whose status says so.
#
# The first pass only marks the pod, which makes the API server run the policy again after the
# webhooks. That pass sees their sidecars, requests and gates, and converts the whole pod or nothing.
apiVersion: admissionregistration.k8s.io/{{ . }}
kind: MutatingAdmissionPolicy
metadata:
  name: plimsoll-batch
spec:
  failurePolicy: Ignore
  reinvocationPolicy: IfNeeded
  paramKind: {apiVersion: plimsoll.dev/v1alpha1, kind: ColocationPolicy}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  matchConditions:
    - name: selected
      expression: >-
        params != null && params.?status.?conversion.?nodes.hasValue() &&
        request.namespace in params.status.conversion.namespaces &&
        params.status.conversion.labels.all(test, test.negated != (
          has(object.metadata.labels) && test.key in object.metadata.labels &&
          (size(test.values) == 0 || object.metadata.labels[test.key] in test.values)))
    - name: no-system-pod
      expression: >-
        !request.namespace.matches('^kube-|^openshift|-system$') && request.namespace != '{{ $.Release.Namespace }}' &&
        !object.spec.?priorityClassName.orValue('').startsWith('system-') &&
        !object.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind.endsWith('DaemonSet'))
  variables:
    # Each policy has a mark of its own, so that none takes another's first pass for its second.
    - name: mark
      expression: "'plimsoll.dev/batch-pending-' + params.metadata.uid"
    - name: isSecondPass
      expression: variables.mark in object.metadata.?annotations.orValue({})
    - name: spec
      expression: dyn(object).spec
    - name: nodes
      expression: dyn(params).status.conversion.nodes
    {{- range list "initContainers" "containers" "volumes" }}
    - name: {{ . }}
      expression: variables.spec.?{{ . }}.orValue([])
    {{- end }}
    - name: all
      expression: variables.initContainers + variables.containers
    # The API server has made each limit a request too, where there was none.
    - name: hasOrdinaryResources
      expression: >-
        variables.all.exists(c, c.?resources.?requests.orValue({}).exists(name, name in ['cpu', 'memory'])) &&
        !variables.all.exists(c, c.?resources.?requests.orValue({}).exists(name, name.startsWith('kubernetes.io/batch-')))
    {{- range $name, $scale := dict "cpu" "1000.0" "memory" "1.0" }}
    {{- $request := printf "int(quantity(c.?resources.?requests.?%s.orValue('0')).asApproximateFloat() * %s + 0.5)" $name $scale }}
    # Sidecars run beside the containers, or beside the largest init container.
    - name: {{ $name }}Request
      expression: >-
        ([0] + variables.initContainers.map(c, c.?restartPolicy.orValue('') == 'Always', {{ $request }})).sum() +
        ([variables.containers.map(c, {{ $request }}).sum()] +
          variables.initContainers.map(c, c.?restartPolicy.orValue('') != 'Always', {{ $request }})).max()
    {{- end }}
    {{- $required := "requiredDuringSchedulingIgnoredDuringExecution" }}
    - name: matchesNodes
      expression: >-
        !variables.spec.?affinity.?nodeAffinity.?{{ $required }}.hasValue() &&
        variables.spec.?nodeSelector.orValue({}).all(key,
          (string(key) + '=' + string(variables.spec.nodeSelector[key])) in variables.nodes.labels)
    - name: toleratesNodes
      expression: >-
        variables.nodes.taints.all(taint, variables.spec.?tolerations.orValue([]).exists(t,
          t.?key.orValue('') in ['', string(taint.key)] && t.?effect.orValue('') in ['', string(taint.effect)] &&
          (t.?operator.orValue('Equal') == 'Exists' ||
            (t.?operator.orValue('Equal') == 'Equal' && t.?value.orValue('') == taint.value))))
    - name: dependsOnTopology
      expression: >-
        size(variables.spec.?affinity.?podAffinity.?{{ $required }}.orValue([])) > 0 ||
        size(variables.spec.?affinity.?podAntiAffinity.?{{ $required }}.orValue([])) > 0 ||
        variables.spec.?topologySpreadConstraints.orValue([]).exists(spread, spread.whenUnsatisfiable == 'DoNotSchedule') ||
        variables.volumes.exists(volume, has(volume.persistentVolumeClaim))
    - name: asksForOtherResources
      expression: >-
        has(variables.spec.resources) || has(variables.spec.resourceClaims) ||
        variables.all.exists(c, c.?resources.?requests.orValue({}).exists(name, !(name in ['cpu', 'memory', 'ephemeral-storage'])))
    - name: readsOwnResources
      expression: >-
        variables.all.exists(c, c.?env.orValue([]).exists(variable, variable.?valueFrom.?resourceFieldRef.hasValue())) ||
        variables.volumes.exists(volume, ([volume] + volume.?projected.?sources.orValue([])).exists(source,
          source.?downwardAPI.?items.orValue([]).exists(file, has(file.resourceFieldRef))))
    - name: obstacle
      expression: >-
        has(variables.spec.nodeName) ? 'NodeName' :
        has(variables.spec.schedulingGates) ? 'SchedulingGate' :
        !variables.matchesNodes ? 'NodeSelector' :
        !variables.toleratesNodes ? 'Taint' :
        !variables.nodes.wholeCluster && variables.dependsOnTopology ? 'Topology' :
        variables.asksForOtherResources ? 'OtherResources' :
        variables.cpuRequest > variables.nodes.cpuMillis || variables.memoryRequest > variables.nodes.memoryBytes ? 'TooLarge' :
        has(variables.spec.runtimeClassName) ? 'RuntimeClass' :
        variables.readsOwnResources ? 'DownwardApi' :
        'vpaObservedContainers' in object.metadata.?annotations.orValue({}) ? 'VerticalPodAutoscaler' : ''
    - name: outcome
      expression: >-
        !variables.isSecondPass || !variables.hasOrdinaryResources ? 'none' :
        params.status.conversion.observe ? (variables.obstacle == '' ? 'observed' : 'none') :
        variables.obstacle == '' ? 'converted' : 'declined'
    - name: originals
      expression: >-
        '{' + variables.all.map(c, '"' + c.name + '":{' + ['requests', 'limits'].map(field,
          '"' + field + '":{' + ['cpu', 'memory'].filter(name, c.?resources[?field][?name].hasValue())
            .map(name, '"' + name + '":"' + c.resources[field][name] + '"').join(',') + '}').join(',') + '}').join(',') + '}'
  # One patch does it all, so that a failure leaves the pod's resources as they were written.
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        {{- $markPath := "'/metadata/annotations/' + jsonpatch.escapeKey(variables.mark)" }}
        {{- $labelPath := "'/metadata/labels/plimsoll.dev~1batch-not-converted'" }}
        expression: >-
          (!has(object.metadata.annotations) ? [JSONPatch{op: 'add', path: '/metadata/annotations', value: {}}] : []) +
          (variables.isSecondPass ? [JSONPatch{op: 'remove', path: {{ $markPath }}}] : [JSONPatch{op: 'add', path: {{ $markPath }}, value: 'true'}]) +
          (variables.outcome == 'declined' && !has(object.metadata.labels) ? [JSONPatch{op: 'add', path: '/metadata/labels', value: {}}] : []) +
          (variables.outcome == 'declined' ? [JSONPatch{op: 'add', path: {{ $labelPath }}, value: variables.obstacle}] : []) +
          (variables.outcome == 'converted' && 'plimsoll.dev/batch-not-converted' in object.metadata.?labels.orValue({}) ?
            [JSONPatch{op: 'remove', path: {{ $labelPath }}}] : []) +
          (variables.outcome in ['converted', 'observed'] ? [JSONPatch{
            op: 'add', path: '/metadata/annotations/plimsoll.dev~1batch-' + variables.outcome + '-by', value: string(params.metadata.name)
          }] : []) +
          (variables.outcome == 'converted' ? [JSONPatch{op: 'add', path: '/metadata/annotations/plimsoll.dev~1original-resources', value: variables.originals}] : [])
          {{- /* A zero stays in each value's place, since a LimitRange's max needs a value. */}}
          {{- range $list := list "initContainers" "containers" }}
          {{- range $field := list "requests" "limits" }}
          {{- range $name := list "cpu" "memory" }}
          {{- $value := printf "c.resources.%s.%s" $field $name }}
          {{- $batch := ternary (include "plimsoll.inMillicores" $value) (printf "string(%s)" $value) (eq $name "cpu") }}
          {{- range $key, $new := dict $name "'0'" (printf "kubernetes.io~1batch-%s" $name) $batch }}
          + variables.{{ $list }}.transformList(i, c, variables.outcome == 'converted' && c.?resources.?{{ $field }}.?{{ $name }}.hasValue(),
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
{{- if not $.Values.observeOnly }}
---
# Turns batch-cpu that is written in cores into millicores, so that the scheduler counts what is enforced.
apiVersion: admissionregistration.k8s.io/{{ . }}
kind: MutatingAdmissionPolicy
metadata:
  name: plimsoll-batch-units
spec:
  failurePolicy: Ignore
  reinvocationPolicy: IfNeeded
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  matchConditions:
    - name: batch-cpu-in-cores
      expression: >-
        {{ include "plimsoll.podMeansCores" . }}
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          []
          {{- range $list := list "initContainers" "containers" }}
          {{- range $field := list "requests" "limits" }}
          + dyn(object).spec.?{{ $list }}.orValue([]).transformList(i, c,
            {{ include "plimsoll.meansCores" . }} && c.resources.?{{ $field }}[?'kubernetes.io/batch-cpu'].hasValue(),
            JSONPatch{op: 'add', path: '/spec/{{ $list }}/' + string(i) + '/resources/{{ $field }}/kubernetes.io~1batch-cpu',
              value: {{ include "plimsoll.inMillicores" (printf "c.resources.%s['kubernetes.io/batch-cpu']" $field) }}})
          {{- end }}
          {{- end }}
---
apiVersion: admissionregistration.k8s.io/{{ . }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: plimsoll-batch-units
spec:
  policyName: plimsoll-batch-units
{{- end }}
{{- end }}
