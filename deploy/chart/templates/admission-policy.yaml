{{- with include "plimsoll.policyVersion" . }}
# Copies the amplified size from the agent's annotations into every status update, and keeps
# kubelet's own figures beside them. It runs inside the API server, so it cannot be down.
apiVersion: admissionregistration.k8s.io/{{ . }}
kind: MutatingAdmissionPolicy
metadata:
  name: plimsoll-amplification
  {{- include "plimsoll.keptUntilRelease" $ | nindent 2 }}
spec:
  failurePolicy: Ignore
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes/status]}
  matchConditions:
    - name: amplified-by-plimsoll
      expression: has(object.metadata.annotations) && 'plimsoll.dev/computed-for-cpu' in object.metadata.annotations
  variables:
    - name: notes
      expression: object.metadata.annotations
    - name: new
      expression: "{'capacity': object.status.capacity, 'allocatable': object.status.allocatable}"
    - name: old
      expression: "{'capacity': oldObject.status.capacity, 'allocatable': oldObject.status.allocatable}"
    - name: figures
      expression: "[['capacity', 'cpu'], ['capacity', 'memory'], ['allocatable', 'cpu'], ['allocatable', 'memory']]"
    # A figure is kubelet's own only if kubelet sent it, and did not just send back the stored one.
    - name: reported
      expression: >-
        variables.figures.filter(f, 'system:nodes' in request.userInfo.groups &&
          variables.new[f[0]][f[1]] != variables.old[f[0]][f[1]])
    # Where the real allocatable is below what the values were computed for, the node gains no room.
    - name: shrunk
      expression: >-
        ['cpu', 'memory'].filter(r,
          quantity(['allocatable', r] in variables.reported ? variables.new['allocatable'][r]
            : variables.notes['katalyst.kubewharf.io/original_allocatable_' + r])
          .isLessThan(quantity(variables.notes['plimsoll.dev/computed-for-' + r])))
    - name: conditions
      expression: "[dyn(oldObject), dyn(object)].map(n, n.status.?conditions.orValue([]))"
    - name: types
      expression: variables.conditions.map(all, all.map(c, string(c.type)))
    # Each condition that differs, before and after.
    - name: changed
      expression: >-
        variables.conditions[1].filter(c, !(c in variables.conditions[0]))
          .map(c, [variables.conditions[0][variables.types[0].indexOf(string(c.type))], c])
    # Kubelet reports a plain Node every five minutes, unless a condition changes.
    - name: quiet
      expression: >-
        size(variables.reported) > 0 && variables.types[0] == variables.types[1] &&
        variables.changed.all(c,
          c.all(one, one.?lastHeartbeatTime.orValue(null) != null &&
            one.all(key, key == 'lastHeartbeatTime' || c.all(other, key in other && other[key] == one[key]))) &&
          timestamp(c[0].lastHeartbeatTime) <= timestamp(c[1].lastHeartbeatTime) &&
          timestamp(c[1].lastHeartbeatTime) < timestamp(c[0].lastHeartbeatTime) + duration('5m'))
  mutations:
    # Kubelet sends an amplified Node's status every 10 s, since it always differs from its own. With
    # the stored heartbeats put back, the update changes nothing and is not stored.
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          (variables.quiet ? variables.changed : []).map(c, JSONPatch{
            op: 'add',
            path: '/status/conditions/' + string(variables.types[0].indexOf(string(c[0].type))) + '/lastHeartbeatTime',
            value: string(c[0].lastHeartbeatTime)
          })
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          variables.reported.map(f, JSONPatch{
            op: 'add',
            path: '/metadata/annotations/katalyst.kubewharf.io~1original_' + f[0] + '_' + f[1],
            value: variables.new[f[0]][f[1]]
          }) + variables.figures.map(f, JSONPatch{
            op: 'add',
            path: '/status/' + f[0] + '/' + f[1],
            value: f[1] in variables.shrunk && quantity(variables.old[f[0]][f[1]]).isLessThan(
                quantity(variables.notes['katalyst.kubewharf.io/overcommit_' + f[0] + '_' + f[1]]))
              ? variables.old[f[0]][f[1]]
              : variables.notes['katalyst.kubewharf.io/overcommit_' + f[0] + '_' + f[1]]
          })
---
apiVersion: admissionregistration.k8s.io/{{ . }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: plimsoll-amplification
  {{- include "plimsoll.keptUntilRelease" $ | nindent 2 }}
spec:
  policyName: plimsoll-amplification
{{- end }}
