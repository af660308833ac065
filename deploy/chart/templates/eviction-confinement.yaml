{{- $isAgent := printf "request.userInfo.username == 'system:serviceaccount:%s:plimsoll-agent'" .Release.Namespace }}
{{- $ownNode := "request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([])" -}}
# An agent may take slots of the eviction budget, but can free none early.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: plimsoll-budget
spec:
  failurePolicy: Fail
  matchConstraints:
    # Every node's heartbeat is a Lease too.
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ quote .Release.Namespace }}}
    resourceRules:
      - {apiGroups: [coordination.k8s.io], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [leases]}
  matchConditions:
    - name: by-an-agent
      expression: {{ $isAgent }}
  variables:
    - name: ends
      expression: >-
        [dyn(oldObject == null ? object : oldObject), dyn(object)].map(lease,
          timestamp(lease.spec.renewTime) + duration(string(lease.spec.leaseDurationSeconds) + 's'))
  validations:
    - message: an agent may write only the Leases of the eviction budget, and give them no owner
      expression: >-
        object.metadata.name.startsWith('plimsoll-budget-') &&
        !has(object.metadata.ownerReferences) && !has(object.metadata.finalizers)
    - message: an agent may take a slot only for the node that it runs on
      expression: >-
        [object.spec.holderIdentity] == {{ $ownNode }} ||
        (oldObject != null && object.spec.holderIdentity == oldObject.spec.holderIdentity)
    - message: an agent may not make a slot end sooner
      expression: variables.ends[0] <= variables.ends[1]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: plimsoll-budget
spec:
  policyName: plimsoll-budget
  validationActions: [Deny]
{{- if and .Values.eviction.enabled (not .Values.observeOnly) (ne (toString .Values.eviction.confine) "false") }}
---
# An eviction does not name the pod's node. So this runs once for each pod of the namespace.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: plimsoll-evictions
spec:
  failurePolicy: Fail
  paramKind: {apiVersion: v1, kind: Pod}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/eviction]}
  matchConditions:
    - name: by-an-agent-and-of-this-pod
      expression: {{ $isAgent }} && params != null && params.metadata.name == request.name
  validations:
    - message: an agent may evict only from the node that it runs on
      expression: >-
        [params.spec.?nodeName.orValue('')] == {{ $ownNode }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: plimsoll-evictions
spec:
  policyName: plimsoll-evictions
  # A pod that has gone must still give 404.
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
  validationActions: [Deny]
{{- end }}
