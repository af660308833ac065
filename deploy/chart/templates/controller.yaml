{{- $port := default 9781 .Values.controller.port }}
{{- $webhookPort := default 9443 .Values.controller.webhookPort }}
{{- if and .Values.controller.hostNetwork (eq (int $webhookPort) 10250) }}
{{- fail "controller.webhookPort: on the host's network 10250 is kubelet's; choose another, such as 9443" }}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: plimsoll-controller
  namespace: {{ .Release.Namespace }}
  labels: {{ include "plimsoll.labels" "controller" }}
spec:
  replicas: {{ .Values.controller.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 1, maxSurge: 0}
  selector:
    matchLabels: {{ include "plimsoll.labels" "controller" }}
  template:
    metadata:
      labels: {{ include "plimsoll.labels" "controller" }}
    spec:
      serviceAccountName: plimsoll-controller
      priorityClassName: {{ quote .Values.controller.priorityClassName }}
      {{- include "plimsoll.placement" (list . .Values.controller.nodeSelector) | nindent 6 }}
      {{- include "plimsoll.controllerTolerations" . | nindent 6 }}
      {{- if .Values.controller.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      # Neither rule is hard, which would leave a replica Pending on one node, or preempt a pod.
      # The leader moves a replica that has had to share a node.
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {{ include "plimsoll.labels" "controller" }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{ include "plimsoll.labels" "controller" }}
      {{- $secrets := dict }}
      {{- with .Values.prometheus }}
      {{- if and .url .tokenSecret }}{{ $_ := set $secrets "token" .tokenSecret }}{{ end }}
      {{- if and .url .caSecret }}{{ $_ := set $secrets "ca" .caSecret }}{{ end }}
      {{- if and .url .headersSecret }}{{ $_ := set $secrets "headers" .headersSecret }}{{ end }}
      {{- end }}
      containers:
        - name: controller
          {{- include "plimsoll.image" . | nindent 10 }}
          args:
            - controller
            - --listen=0.0.0.0:{{ $port }}
            - --webhook-listen=0.0.0.0:{{ $webhookPort }}
            {{- include "plimsoll.sharedFlags" . | nindent 12 }}
            {{- if .Values.observeOnly }}
            - --dry-run
            {{- end }}
            {{- if .Values.nodeOverlays.enabled }}
            - --overlay-status
            {{- end }}
            {{- with .Values.prometheus.url }}
            - {{ printf "--prometheus-url=%s" . | quote }}
            - --prometheus-timeout={{ $.Values.prometheus.timeout }}
            {{- range $name, $value := $.Values.prometheus.labels }}
            - {{ printf "--prometheus-label=%s=%v" $name $value | quote }}
            {{- end }}
            {{- end }}
            {{- if $secrets.token }}
            - --prometheus-token-file=/prometheus/token/token
            {{- end }}
            {{- if $secrets.ca }}
            - --prometheus-ca-file=/prometheus/ca/ca.crt
            {{- end }}
            {{- if $secrets.headers }}
            - --prometheus-headers-file=/prometheus/headers/headers
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - {name: PLIMSOLL_DEAD_AGENT_AFTER, value: {{ .Values.controller.deadAgentAfter }}}
          ports:
            - {name: metrics, containerPort: {{ $port }}}
            - {name: webhook, containerPort: {{ $webhookPort }}}
          resources: {{ toJson .Values.controller.resources }}
          # On a node with no idle CPU a replica is slow, and a restart would need far more CPU.
          {{- include "plimsoll.probes" 15 | nindent 10 }}
          {{- include "plimsoll.unprivileged" . | nindent 10 }}
          {{- with $secrets }}
          volumeMounts:
            {{- range $name, $_ := . }}
            - {name: {{ $name }}, mountPath: /prometheus/{{ $name }}, readOnly: true}
            {{- end }}
      volumes:
        {{- range $name, $secret := . }}
        - {name: {{ $name }}, secret: {secretName: {{ quote $secret }}}}
        {{- end }}
          {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: plimsoll-controller
  namespace: {{ .Release.Namespace }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{ include "plimsoll.labels" "controller" }}
{{- if .Values.prometheus.url }}
---
apiVersion: v1
kind: Service
metadata:
  name: plimsoll-controller
  namespace: {{ .Release.Namespace }}
spec:
  selector: {{ include "plimsoll.labels" "controller" }}
  ports:
    - {name: metrics, port: 9781, targetPort: metrics}
{{- end }}
