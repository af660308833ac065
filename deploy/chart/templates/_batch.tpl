{{/* CEL: a quantity of cores, in millicores. Under 10 it would be read as cores again. */}}
{{- define "plimsoll.inMillicores" -}}
[int(quantity({{ . }}).asApproximateFloat() * 1000.0 + 0.5)].map(m, string(m > 0 && m < 10 ? 10 : m))[0]
{{- end }}

{{/* CEL: whether the batch-cpu limit of the container `c` is too small to be in millicores. */}}
{{- define "plimsoll.meansCores" -}}
[quantity(c.?resources.?limits[?'kubernetes.io/batch-cpu'].orValue('0')).asApproximateFloat()].all(limit, limit > 0.0 && limit <= 9.0)
{{- end }}

{{/* CEL: whether the pod has such a container. */}}
{{- define "plimsoll.podMeansCores" -}}
(dyn(object).spec.?initContainers.orValue([]) + dyn(object).spec.containers).exists(c, {{ include "plimsoll.meansCores" . }})
{{- end }}
