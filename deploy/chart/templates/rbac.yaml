{{ include "plimsoll.account" (list . "agent") }}
---
{{ include "plimsoll.account" (list . "controller") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: plimsoll-policy-reader
rules:
  {{- include "plimsoll.policyRules" (list "list, watch" false) | nindent 2 }}
  # To see whether a CRD is really gone, or drops a field.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames:
      - adminqosconfigurations.config.katalyst.kubewharf.io
      - colocationpolicies.plimsoll.dev
      - katalystcustomconfigs.config.katalyst.kubewharf.io
      - nodeovercommitconfigs.overcommit.katalyst.kubewharf.io
      - nodeoverlays.karpenter.sh
      - nodeschedulingconfigs.scheduling.vke.volcengine.com
    verbs: [list, watch]
---
{{ include "plimsoll.binding" (list . "ClusterRole" "plimsoll-policy-reader" (list "agent" "controller")) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: plimsoll-agent
rules:
  {{- include "plimsoll.nodeRules" . | nindent 2 }}
  {{- include "plimsoll.constraint" "privileged" | nindent 2 }}
  {{- if and .Values.eviction.enabled (not .Values.observeOnly) }}
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  {{- end }}
---
{{ include "plimsoll.binding" (list . "ClusterRole" "plimsoll-agent" (list "agent")) }}
{{- if .Values.prometheus.url }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: plimsoll-agent
  namespace: {{ .Release.Namespace }}
rules:
  - apiGroups: [""]
    resources: [services/proxy]
    resourceNames: ["plimsoll-controller:metrics"]
    verbs: [get]
---
{{ include "plimsoll.binding" (list . "Role" "plimsoll-agent" (list "agent")) }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: plimsoll-controller
rules:
  # For each policy's status, and the annotation with its last good version.
  {{- include "plimsoll.policyRules" (list "patch" true) | nindent 2 }}
  # For nodes whose agent is dead.
  {{- include "plimsoll.nodeRules" . | nindent 2 }}
  {{- include "plimsoll.constraint" (ternary "privileged" "nonroot-v2" (default false .Values.controller.hostNetwork)) | nindent 2 }}
  # To warn of Cluster Autoscaler, and to leave a running Katalyst or Karpenter its status.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [cluster-autoscaler-status]
    verbs: [list, watch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list, watch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [plimsoll-webhook]
    verbs: [list, watch]
  {{- if .Values.nodeOverlays.enabled }}
  - apiGroups: [karpenter.sh]
    resources: [nodeoverlays]
    verbs: [list, watch]
  - apiGroups: [karpenter.sh]
    resources: [nodeoverlays/status]
    verbs: [patch]
  {{- end }}
---
{{ include "plimsoll.binding" (list . "ClusterRole" "plimsoll-controller" (list "controller")) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: plimsoll-controller
  namespace: {{ .Release.Namespace }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
  # To keep room for a dead agent's successor.
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [list, watch]
---
{{ include "plimsoll.binding" (list . "Role" "plimsoll-controller" (list "controller")) }}
