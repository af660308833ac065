# The agents' /why and the controller's /history each take only a token of their own service
# account, which has no rights. Whoever may create that token may have the page.
{{- range $page := list "why" "history" }}
{{- if or (eq $page "why") $.Values.prometheus.url }}
{{ include "plimsoll.account" (list $ $page) }}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: plimsoll-{{ $page }}
  namespace: {{ $.Release.Namespace }}
rules:
  - apiGroups: [""]
    resources: [serviceaccounts/token]
    resourceNames: [plimsoll-{{ $page }}]
    verbs: [create]
---
{{- end }}
{{- end }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: plimsoll-token-reviewer
rules:
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
---
{{ include "plimsoll.binding" (list . "ClusterRole" "plimsoll-token-reviewer" (list "agent" "controller")) }}
{{- if .Values.prometheus.url }}
---
{{ include "plimsoll.binding" (list . "Role" "plimsoll-history" (list "agent")) }}
{{- end }}
