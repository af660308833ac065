# In place of admission-policy.yaml, on a cluster without MutatingAdmissionPolicy.
# The controller issues the certificates and fills in the caBundle.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: plimsoll-webhook
  namespace: plimsoll-system
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [plimsoll-webhook]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: plimsoll-webhook
  namespace: plimsoll-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: plimsoll-webhook}
subjects:
  - {kind: ServiceAccount, name: plimsoll-controller, namespace: plimsoll-system}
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
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: plimsoll-webhook
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: plimsoll-webhook}
subjects:
  - {kind: ServiceAccount, name: plimsoll-controller, namespace: plimsoll-system}
---
apiVersion: v1
kind: Service
metadata:
  name: plimsoll-webhook
  namespace: plimsoll-system
spec:
  selector: {app.kubernetes.io/name: plimsoll, app.kubernetes.io/component: controller}
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: plimsoll-webhook
webhooks:
  - name: amplification.plimsoll.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    # A heartbeat must never be blocked.
    failurePolicy: Ignore
    timeoutSeconds: 3
    clientConfig:
      service: {namespace: plimsoll-system, name: plimsoll-webhook, path: /mutate}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes/status]}
    matchConditions:
      - name: amplified-by-plimsoll
        expression: has(object.metadata.annotations) && 'plimsoll.dev/computed-for-cpu' in object.metadata.annotations
