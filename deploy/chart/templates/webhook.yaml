{{- if not (include "plimsoll.policyVersion" .) }}
# For a cluster without MutatingAdmissionPolicy.
# The controller issues the certificates and fills in the caBundle. It adds a hook for new pods
# while a policy converts their requests, for those namespaces alone.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: plimsoll-webhook
  namespace: {{ .Release.Namespace }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [plimsoll-webhook]
    verbs: [get, update]
---
{{ include "plimsoll.binding" (list . "Role" "plimsoll-webhook" (list "controller")) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: plimsoll-webhook
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [plimsoll-webhook]
    verbs: [update]
---
{{ include "plimsoll.binding" (list . "ClusterRole" "plimsoll-webhook" (list "controller")) }}
---
apiVersion: v1
kind: Service
metadata:
  name: plimsoll-webhook
  namespace: {{ .Release.Namespace }}
spec:
  selector: {{ include "plimsoll.labels" "controller" }}
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: plimsoll-webhook
  {{- include "plimsoll.keptUntilRelease" . | nindent 2 }}
webhooks:
  - name: amplification.plimsoll.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    # After a failed call, the size guard refuses only the updates that would lose the size.
    failurePolicy: Ignore
    timeoutSeconds: 3
    clientConfig:
      service: {namespace: {{ .Release.Namespace }}, name: plimsoll-webhook, path: /mutate}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes/status]}
    matchConditions:
      - name: amplified-by-plimsoll
        expression: has(object.metadata.annotations) && 'plimsoll.dev/computed-for-cpu' in object.metadata.annotations
  {{- if not .Values.observeOnly }}
  # Amplifies a Node of an autoscaled pool from the start. One that this misses rises later.
  - name: new-nodes.plimsoll.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    timeoutSeconds: 3
    clientConfig:
      service: {namespace: {{ .Release.Namespace }}, name: plimsoll-webhook, path: /new-node}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [nodes]}
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes/status]}
    matchConditions:
      {{- include "plimsoll.newNodeConditions" . | nindent 6 }}
  # Turns batch-cpu that is written in cores into millicores. No other pod's creation waits for it.
  - name: units.batch.plimsoll.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    reinvocationPolicy: IfNeeded
    timeoutSeconds: 3
    clientConfig:
      service: {namespace: {{ .Release.Namespace }}, name: plimsoll-webhook, path: /convert/units}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
    matchConditions:
      - name: batch-cpu-in-cores
        expression: >-
          {{ include "plimsoll.podMeansCores" . }}
  {{- end }}
{{- end }}
