# Who wrote what, and when, and all that agents ask.
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - level: Metadata
    verbs: [create, update, patch, delete, deletecollection]
  - level: Metadata
    users: ["system:serviceaccount:plimsoll-system:plimsoll-agent"]
