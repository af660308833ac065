{{- /* These exist only while `helm uninstall` runs. If the Job fails, nothing is uninstalled. */}}
{{- $when := default "auto" .Values.release.hook }}
{{- if or (eq $when "always") (and (eq $when "auto") (not (include "plimsoll.isOnlyRendered" .))) }}
{{- $hook := `annotations: {helm.sh/hook: pre-delete, helm.sh/hook-delete-policy: "before-hook-creation,hook-succeeded"}` }}
{{- $byHelm := not (include "plimsoll.isOnlyRendered" .) }}
{{- /* Without Helm, the admission objects have a finalizer to take off. */}}
{{- $finalize := ternary "" ", patch" $byHelm }}
{{ include "plimsoll.account" (list . "release") }}
  {{ $hook }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: plimsoll-release
  {{ $hook }}
rules:
  {{- include "plimsoll.nodeRules" . | nindent 2 }}
  {{- include "plimsoll.policyRules" (list "list, patch" true) | nindent 2 }}
  {{- include "plimsoll.constraint" "nonroot-v2" | nindent 2 }}
  {{- if .Values.release.drain }}
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  {{- end }}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingadmissionpolicies, mutatingadmissionpolicybindings, mutatingwebhookconfigurations]
    resourceNames: [plimsoll-amplification, plimsoll-batch, plimsoll-batch-units, plimsoll-new-nodes, plimsoll-webhook]
    verbs: [delete{{ $finalize }}]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    resourceNames: [plimsoll-node-deletion, plimsoll-removal, plimsoll-size-guard]
    verbs: [delete{{ $finalize }}]
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [{{ quote .Release.Namespace }}]
    verbs: [patch]
---
{{ include "plimsoll.binding" (list . "ClusterRole" "plimsoll-release" (list "release")) }}
  {{ $hook }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: plimsoll-release
  namespace: {{ .Release.Namespace }}
  {{ $hook }}
rules:
  - apiGroups: ["", apps, coordination.k8s.io]
    resources: [configmaps, daemonsets, deployments, leases, secrets]
    resourceNames: [plimsoll-agent, plimsoll-controller, plimsoll-pause, plimsoll-webhook]
    verbs: [delete]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [deletecollection]
  # To choose the taints' keys for a node with no agent.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [plimsoll-cluster-autoscaler]
    verbs: [list]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [plimsoll-pools, plimsoll-pool-history]
    verbs: [patch]
  {{- if $byHelm }}
  # To keep Helm's record of the release at `deployed`. A rollback gives that record a new name.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [list, update]
  {{- end }}
---
{{ include "plimsoll.binding" (list . "Role" "plimsoll-release" (list "release")) }}
  {{ $hook }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: plimsoll-release
  namespace: {{ .Release.Namespace }}
  {{ $hook }}
spec:
  backoffLimit: 0
  template:
    spec:
      serviceAccountName: plimsoll-release
      restartPolicy: Never
      priorityClassName: {{ quote .Values.controller.priorityClassName }}
      {{- include "plimsoll.placement" (list . .Values.controller.nodeSelector) | nindent 6 }}
      {{- include "plimsoll.controllerTolerations" . | nindent 6 }}
      containers:
        - name: release
          {{- include "plimsoll.image" . | nindent 10 }}
          args:
            - release
            - --namespace={{ .Release.Namespace }}
            - --timeout={{ .Values.release.timeout }}
            {{- if $byHelm }}
            - --helm-release={{ .Release.Name }}
            {{- end }}
            {{- if .Values.release.drain }}
            - --drain
            {{- end }}
            {{- if .Values.release.force }}
            - --force
            {{- end }}
          resources: {{ toJson .Values.controller.resources }}
          {{- include "plimsoll.unprivileged" . | nindent 10 }}
{{- end }}
