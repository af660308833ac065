{{- $port := default 9780 .Values.agent.port -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: plimsoll-agent
  namespace: {{ .Release.Namespace }}
  labels: {{ include "plimsoll.labels" "agent" }}
spec:
  selector:
    matchLabels: {{ include "plimsoll.labels" "agent" }}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels: {{ include "plimsoll.labels" "agent" }}
      annotations: {kubectl.kubernetes.io/default-container: agent}
    spec:
      serviceAccountName: plimsoll-agent
      {{- if .Values.agent.hostPID }}
      hostPID: true
      {{- end }}
      priorityClassName: {{ quote .Values.agent.priorityClassName }}
      {{- include "plimsoll.placement" (list . .Values.nodeSelector) | nindent 6 }}
      tolerations: {{ toJson .Values.agent.tolerations }}
      containers:
        - name: agent
          {{- include "plimsoll.image" . | nindent 10 }}
          args:
            - agent
            - --listen=0.0.0.0:{{ $port }}
            - --namespace={{ .Release.Namespace }}
            {{- with .Values.eviction.budget }}
            {{- range $flag, $value := dict "window" .window "nodes" .nodesPercent "workload" .workloadPercent }}
            {{- if $value }}
            - --budget-{{ $flag }}={{ $value }}
            {{- end }}
            {{- end }}
            {{- end }}
            - --cgroup-root=/host/cgroup
            - --sensor={{ .Values.agent.sensor }}
            {{- include "plimsoll.sharedFlags" . | nindent 12 }}
            {{- if .Values.observeOnly }}
            - --dry-run
            {{- end }}
            {{- if not .Values.eviction.enabled }}
            - --no-evictions
            {{- end }}
            {{- if .Values.prometheus.url }}
            - --history-from={{ .Release.Namespace }}
            {{- end }}
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          ports:
            - {name: metrics, containerPort: {{ $port }}}
          resources: {{ toJson .Values.agent.resources }}
          {{- include "plimsoll.probes" 3 | nindent 10 }}
          {{- include "plimsoll.privileged" . | nindent 10 }}
          volumeMounts:
            - {name: cgroup, mountPath: /host/cgroup}
            - {name: state, mountPath: /var/lib/plimsoll}
            {{- if .Values.agent.systemd }}
            - {name: dbus, mountPath: /var/run/dbus, readOnly: true}
            {{- end }}
        {{- if and .Values.agent.burstGuard (not .Values.observeOnly) }}
        # A CPU burst would make the kernel refuse a lower limit, so it must not outlast the agent.
        # Nor must the last best-effort quota, of which systemd has a copy.
        - name: burst-guard
          {{- include "plimsoll.image" . | nindent 10 }}
          args: [burst-guard, --log-format={{ .Values.log.format }}, --cgroup-root, /host/cgroup]
          resources:
            requests: {cpu: "0", memory: "0"}
            limits: {memory: 64Mi}
          {{- include "plimsoll.privileged" . | nindent 10 }}
          volumeMounts:
            - {name: cgroup, mountPath: /host/cgroup}
            {{- if .Values.agent.systemd }}
            - {name: dbus, mountPath: /var/run/dbus, readOnly: true}
            {{- end }}
        {{- end }}
      volumes:
        - name: cgroup
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        - name: state
          hostPath: {path: {{ quote .Values.agent.stateDir }}, type: DirectoryOrCreate}
        {{- if .Values.agent.systemd }}
        - name: dbus
          hostPath: {path: /run/dbus, type: DirectoryOrCreate}
        {{- end }}
