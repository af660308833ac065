{{- $evicts := and .Values.eviction.enabled (not .Values.observeOnly) -}}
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
      - balancepolicies.plimsoll.dev
      - colocationpolicies.plimsoll.dev
      - katalystcustomconfigs.config.katalyst.kubewharf.io
      - nodeovercommitconfigs.overcommit.katalyst.kubewharf.io
      - nodeoverlays.karpenter.sh
      - nodeschedulingconfigs.scheduling.vke.volcengine.com
      - overcommitpolicies.plimsoll.dev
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
  {{- if $evicts }}
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  # The eviction budget is a share of each workload's pods.
  - apiGroups: ["", apps]
    resources: [deployments/scale, replicasets/scale, replicationcontrollers/scale, statefulsets/scale]
    verbs: [get]
  {{- end }}
  # To see which DaemonSet its taints keep off the node.
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [list]
  # To look for Cluster Autoscaler once, if the controller has not yet.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [cluster-autoscaler-status]
    verbs: [list]
---
{{ include "plimsoll.binding" (list . "ClusterRole" "plimsoll-agent" (list "agent")) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: plimsoll-agent
  namespace: {{ .Release.Namespace }}
rules:
  {{- include "plimsoll.pauseRule" . | nindent 2 }}
  {{- if $evicts }}
  # The eviction budget's slots, and the number of nodes.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
  - apiGroups: [apps]
    resources: [daemonsets]
    resourceNames: [plimsoll-agent]
    verbs: [get]
  {{- end }}
  {{- if .Values.prometheus.url }}
  - apiGroups: [""]
    resources: [services/proxy]
    resourceNames: ["plimsoll-controller:metrics"]
    verbs: [get]
  {{- end }}
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [plimsoll-cluster-autoscaler, plimsoll-pools]
    verbs: [list, watch]
---
{{ include "plimsoll.binding" (list . "Role" "plimsoll-agent" (list "agent")) }}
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
  # To judge whether a pod's volumes would follow it to another node.
  - apiGroups: ["", storage.k8s.io]
    resources: [persistentvolumeclaims, persistentvolumes, csinodes]
    verbs: [get]
  # To convert no pod to batch resources where it would be refused, or escape a quota or an autoscaler.
  - apiGroups: [""]
    resources: [limitranges, resourcequotas]
    verbs: [list, watch]
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [list, watch]
  # To look for Cluster Autoscaler, and to leave a running Katalyst or Karpenter its status.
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
  # To read the ratios of new nodes.
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [{{ quote .Release.Namespace }}]
    verbs: [list, watch]
  # To tell Cluster Autoscaler's namespace from a tenant's.
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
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
    verbs: [get, create, update, delete]
  {{- include "plimsoll.pauseRule" . | nindent 2 }}
  # To move one of its own replicas to another node.
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  # To publish the size of the largest node, and the ratios of new nodes.
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [{{ quote .Release.Namespace }}]
    verbs: [patch]
  # To ask agents for their load.
  - apiGroups: [""]
    resources: [pods/proxy]
    verbs: [get]
  # To keep room for a dead agent's successor.
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [list, watch]
  # To tell the agents whether Cluster Autoscaler runs and how their pools are sized.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [plimsoll-cluster-autoscaler, plimsoll-pools, plimsoll-pool-history]
    verbs: [get, list, watch, patch]
---
{{ include "plimsoll.binding" (list . "Role" "plimsoll-controller" (list "controller")) }}
