{{/* `helm upgrade --reuse-values` brings no new defaults, so a value may be missing anywhere. */}}

{{- define "plimsoll.labels" -}}
{app.kubernetes.io/name: plimsoll, app.kubernetes.io/component: {{ . }}}
{{- end }}

{{/* The API version of MutatingAdmissionPolicy, or nothing where the webhook is used. */}}
{{- define "plimsoll.policyVersion" -}}
{{- $served := "" }}
{{- range list "v1beta1" "v1" }}
{{- if $.Capabilities.APIVersions.Has (printf "admissionregistration.k8s.io/%s/MutatingAdmissionPolicy" .) }}{{ $served = . }}{{ end }}
{{- end }}
{{- /* Where the served kinds are not known, the version tells. Unless given, it is Helm's own. */}}
{{- $version := .Capabilities.KubeVersion.Version }}
{{- $guessed := eq $version (printf "%s.0" (get (fromJson (toJson .Capabilities.HelmVersion)) "kube_client_version")) }}
{{- $stable := and (not $guessed) (not (.Capabilities.APIVersions.Has "apps/v1/Deployment")) (semverCompare ">=1.36.0-0" $version) }}
{{- if eq .Values.admission "policy" }}{{ default (ternary "v1" "v1beta1" $stable) $served }}
{{- else if eq .Values.admission "auto" }}{{ default (ternary "v1" "" $stable) $served }}
{{- end }}
{{- end }}

{{/* Not empty under `helm template` and Argo CD, where Helm will not be the one to uninstall. */}}
{{- define "plimsoll.isOnlyRendered" -}}
{{- if not (lookup "v1" "Namespace" "" "kube-system") }}true{{ end }}
{{- end }}

{{/*
Metadata for the admission objects that a full node needs. No policy can refuse their deletion, but
one that waits for a finalizer stays in force. `plimsoll release` takes the finalizer off.
*/}}
{{- define "plimsoll.keptUntilRelease" -}}
annotations: {argocd.argoproj.io/sync-options: "Delete=false,Prune=false"}
{{- if include "plimsoll.isOnlyRendered" . }}
finalizers: [plimsoll.dev/release]
{{- end }}
{{- end }}

{{/* Takes the root and the name of a component. */}}
{{- define "plimsoll.account" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: plimsoll-{{ index . 1 }}
  namespace: {{ (first .).Release.Namespace }}
{{- end }}

{{/* Takes the root, Role or ClusterRole, the role's name and a list of components. */}}
{{- define "plimsoll.binding" -}}
{{- $namespace := (first .).Release.Namespace -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ index . 1 }}Binding
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ index . 1 }}, name: {{ index . 2 }}}
subjects:
  {{- range index . 3 }}
  - {kind: ServiceAccount, name: plimsoll-{{ . }}, namespace: {{ $namespace }}}
  {{- end }}
metadata:
  name: {{ index . 2 }}
  {{- if eq (index . 1) "Role" }}
  namespace: {{ $namespace }}
  {{- end }}
{{- end }}

{{/* Takes the root and a node selector. */}}
{{- define "plimsoll.placement" -}}
nodeSelector:
  {{- range $key, $value := merge (dict) (index . 1) (dict "kubernetes.io/os" "linux") }}
  {{ $key }}: {{ quote $value }}
  {{- end }}
{{- with (first .).Values.image.pullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- end }}

{{/* The conditions under which a request brings the first figures of a Node that gets an agent. */}}
{{- define "plimsoll.newNodeConditions" -}}
- name: has-figures
  expression: dyn(object).?status.?allocatable.?cpu.hasValue()
- name: had-none
  expression: oldObject == null || !dyn(oldObject).?status.?allocatable.?cpu.hasValue()
- name: gets-an-agent
  expression: >-
    {{- range $key, $value := merge (dict) .Values.nodeSelector (dict "kubernetes.io/os" "linux") }}
    object.metadata.?labels[?{{ toJson $key }}] == optional.of({{ toJson (toString $value) }}) &&
    {{- end }}
    !object.metadata.?annotations[?'katalyst.kubewharf.io/overcommit_allocatable_cpu'].hasValue()
{{- end }}

{{- define "plimsoll.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (default .Chart.AppVersion .Values.image.tag) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* The flags on which the agent and the controller must agree. */}}
{{- define "plimsoll.sharedFlags" -}}
- --log-level={{ .Values.log.level }}
- --log-format={{ .Values.log.format }}
- --katalyst-namespace={{ .Values.katalystNamespace }}
{{- range $resource, $cap := .Values.caps }}
- --max-{{ $resource }}-ratio={{ $cap }}
{{- end }}
{{- range $resource, $percent := .Values.stopLine }}
- --stop-line-{{ $resource }}={{ $percent }}
{{- end }}
{{- if eq (toString .Values.autoscalerTaints) "true" }}
- --autoscaler-taints
{{- else if eq (toString .Values.autoscalerTaints) "false" }}
- --autoscaler-taints=false
{{- end }}
{{- range (.Values.otherAgents).include }}
- --other-agent={{ . }}
{{- end }}
{{- range (.Values.otherAgents).exclude }}
- --not-other-agent={{ . }}
{{- end }}
{{- range .Values.systemCoresNamespaces | default (list "kube-system" .Release.Namespace .Values.katalystNamespace) }}
- --system-cores-namespace={{ . }}
{{- end }}
{{- with .Values.kubeletEvictionThreshold }}
- --kubelet-eviction-threshold={{ . }}
{{- end }}
{{- end }}

{{- /* Takes how many liveness probes in a row must fail before a restart. */}}
{{- define "plimsoll.probes" -}}
livenessProbe:
  httpGet: {path: /healthz, port: metrics}
  initialDelaySeconds: 30
  periodSeconds: 20
  timeoutSeconds: 10
  failureThreshold: {{ . }}
readinessProbe:
  httpGet: {path: /readyz, port: metrics}
  periodSeconds: 5
  timeoutSeconds: 5
{{- end }}

{{- define "plimsoll.privileged" -}}
securityContext:
  privileged: true
  readOnlyRootFilesystem: true
  {{- with .Values.agent.seLinuxOptions }}
  seLinuxOptions: {{ toJson . }}
  {{- end }}
{{- end }}

{{- define "plimsoll.unprivileged" -}}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/* The rules for these verbs on every kind of policy, and with a true second item on its status. */}}
{{- define "plimsoll.policyRules" -}}
{{- range $group, $resources := dict
  "overcommit.katalyst.kubewharf.io" (list "nodeovercommitconfigs")
  "scheduling.vke.volcengine.com" (list "nodeschedulingconfigs")
  "config.katalyst.kubewharf.io" (list "adminqosconfigurations" "katalystcustomconfigs")
  "plimsoll.dev" (list "balancepolicies" "colocationpolicies" "overcommitpolicies") -}}
- apiGroups: [{{ $group }}]
  resources: [{{ join ", " $resources }}{{ if last $ }}{{ range $resources }}, {{ . }}/status{{ end }}{{ end }}]
  verbs: [{{ first $ }}]
{{ end -}}
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [volcano-agent-configuration]
  verbs: [{{ first . }}]
{{- end }}

{{- define "plimsoll.nodeRules" -}}
- apiGroups: [""]
  resources: [nodes]
  verbs: [get, list, watch, patch]
- apiGroups: [""]
  resources: [nodes/status]
  verbs: [patch]
- apiGroups: [""]
  resources: [pods]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [events]
  verbs: [create]
{{- end }}

{{- define "plimsoll.taints" -}}
plimsoll.dev/load node.katalyst.kubewharf.io/SystemCPU node.katalyst.kubewharf.io/MemoryPressure node.katalyst.kubewharf.io/NumaMemoryPressure volcano.sh/offline-job-evicting
{{- range list "load" "cpu-pressure" "memory-pressure" "numa-pressure" "offline-evicting" }} status-taint.cluster-autoscaler.kubernetes.io/plimsoll-{{ . }}{{ end }}
{{- end }}

{{- define "plimsoll.softTaints" -}}
plimsoll.dev/busy status-taint.cluster-autoscaler.kubernetes.io/plimsoll-busy
{{- end }}

{{- define "plimsoll.pauseRule" -}}
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [plimsoll-pause]
  verbs: [list, watch]
{{- end }}

{{/* Takes the name of one of OpenShift's security context constraints. The rule is inert elsewhere. */}}
{{- define "plimsoll.constraint" -}}
- apiGroups: [security.openshift.io]
  resources: [securitycontextconstraints]
  resourceNames: [{{ . }}]
  verbs: [use]
{{- end }}

{{- define "plimsoll.controllerTolerations" -}}
# It is what clears Plimsoll's taints when an agent is dead.
tolerations:
  {{- range splitList " " (printf "%s %s" (include "plimsoll.taints" .) (include "plimsoll.softTaints" .)) }}
  - {key: {{ . }}, operator: Exists}
  {{- end }}
  {{- range .Values.controller.tolerations }}
  - {{ toJson . }}
  {{- end }}
{{- end }}
