{{- $patterns := list }}
{{- if .Values.crds.install }}{{ $patterns = append $patterns "files/crds/*.yaml" }}{{ end }}
{{- if .Values.nodeOverlays.enabled }}{{ $patterns = append $patterns "files/crds/optional/*.yaml" }}{{ end }}
{{- range $patterns }}
{{- if not ($.Files.Glob .) }}{{ fail (printf "the chart lacks %s; fetch it again" .) }}{{ end }}
{{- range $path, $_ := $.Files.Glob . }}
{{- $crd := $.Files.Get $path | fromYaml }}
{{- $found := lookup $crd.apiVersion $crd.kind "" $crd.metadata.name }}
{{- /* A CRD of Katalyst's or Karpenter's is left alone. */}}
{{- $own := or (not $found) (eq (dig "metadata" "annotations" "meta.helm.sh/release-name" "" $found) $.Release.Name) }}
{{- if and $own (not (has $crd.metadata.name (default list $.Values.crds.skip))) }}
{{- $_ := set $crd.metadata.annotations "argocd.argoproj.io/sync-options" "Delete=false,Prune=false" }}
{{- $spec := (first $crd.spec.versions).schema.openAPIV3Schema.properties.spec }}
{{- range $resource, $field := dig "properties" "resourceOvercommitRatio" "properties" (dict) $spec }}
{{- $cap := get $.Values.caps $resource }}
{{- if ne (float64 $cap) (float64 $field.maximum) }}
{{- /* A ratio in quotes is held to the next whole number here, and exactly by the agent. */}}
{{- $whole := int (ceil $cap) }}
{{- $_ := set $field "maximum" $cap }}
{{- $_ := set $field "pattern" (printf `^([1-%d](\.[0-9]+)?|%d(\.0+)?)$` (max 1 (sub $whole 1)) $whole) }}
{{- $_ := set $field "description" (printf "A number from 1 to %v, quoted or not." $cap) }}
{{- end }}
{{- end }}
{{- range $resource, $cap := $.Values.caps }}
{{- with dig "properties" $resource "properties" "maxRatio" nil $spec }}{{ $_ := set . "maximum" $cap }}{{ end }}
{{- end }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}
{{- end }}
