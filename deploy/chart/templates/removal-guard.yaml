# Refuses to delete Plimsoll while a Node is amplified. It runs once for each Node, and only when
# one of these objects is deleted.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: plimsoll-removal
  {{- include "plimsoll.keptUntilRelease" . | nindent 2 }}
spec:
  failurePolicy: Ignore
  paramKind: {apiVersion: v1, kind: Node}
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [DELETE]
        resources: [namespaces]
        resourceNames: [{{ quote .Release.Namespace }}]
      {{- if include "plimsoll.isOnlyRendered" . }}
      # Without Helm, no hook runs `plimsoll release` before these are deleted.
      - apiGroups: ["", apps, rbac.authorization.k8s.io]
        apiVersions: [v1]
        operations: [DELETE]
        resources:
          [daemonsets, deployments, services, serviceaccounts, resourcequotas, roles, rolebindings, clusterroles, clusterrolebindings]
        resourceNames:
          - plimsoll-agent
          - plimsoll-controller
          - plimsoll-critical-pods
          - plimsoll-policy-reader
          - plimsoll-size-guard
          {{- if not (include "plimsoll.policyVersion" .) }}
          - plimsoll-webhook
          {{- end }}
      {{- end }}
  matchConditions:
    - name: of-this-installation
      expression: oldObject.metadata.?namespace.orValue('') in ['', 'kube-node-lease', '{{ .Release.Namespace }}']
  validations:
    - expression: params == null || !('plimsoll.dev/computed-for-cpu' in params.metadata.?annotations.orValue({}))
      messageExpression: >-
        'Node ' + params.metadata.name + ' is amplified, and would lose pods without Plimsoll; run `plimsoll release` first'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: plimsoll-removal
  {{- include "plimsoll.keptUntilRelease" . | nindent 2 }}
spec:
  policyName: plimsoll-removal
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
  validationActions: [Deny]
