{{/* Takes a name and a size, as binsweep or Kubernetes writes it. Gives MiB, rounded up. */}}
{{- define "binsweep.mebibytes" -}}
{{- $size := last . | toJson | trimAll `"` | nospace | lower }}
{{- if not (regexMatch `^[0-9]+(\.[0-9]+)?([kmgt]i?)?b?$` $size) }}
  {{- fail (printf "write %s as a size, such as 256Mi" (first .)) }}
{{- end }}
{{- $bytes := regexFind `^[0-9.]+` $size | float64 }}
{{- range until (get (dict "" 0 "k" 1 "m" 2 "g" 3 "t" 4) (regexFind "[kmgt]" $size)) }}
  {{- $bytes = mulf $bytes (contains "i" $size | ternary 1024 1000) }}
{{- end }}
{{- divf $bytes 1048576 | ceil | int64 }}
{{- end }}

{{/* A standby asks for as much as the leader, since it may lead at any moment. */}}
{{- define "binsweep.resources" -}}
{{- $has := include "binsweep.effective" . | fromYaml }}
{{- $need := include "binsweep.mebibytes" (list "memoryHeadroom" .Values.memoryHeadroom) }}
{{- range $setting, $default := dict "limits.memory" "256MiB" "store.memory" "128MiB" }}
  {{- $need = add $need (include "binsweep.mebibytes" (list $setting (get $has $setting | default $default))) }}
{{- end }}
{{- /* The sources share limits.memory, but each after the first takes 8 MiB besides. */}}
{{- $forSources := mul 8 (max 0 (sub (len .sources) 1)) }}
{{- $need = add $need $forSources }}
{{- $resources := deepCopy (.Values.resources | default dict) }}
{{- $limit := printf "%dMi" $need }}
{{- with dig "requests" "memory" "" $resources }}
  {{- if gt (include "binsweep.mebibytes" (list "resources.requests.memory" .) | int64) $need }}
    {{- $limit = . }}
  {{- end }}
{{- end }}
{{- $resources = merge $resources (dict "requests" (dict "memory" (printf "%dMi" $need)) "limits" (dict "memory" $limit)) }}
{{- if lt (include "binsweep.mebibytes" (list "resources.limits.memory" $resources.limits.memory) | int64) $need }}
  {{- $owner := empty .group | ternary "" (printf "groups.%s." .group) }}
  {{- $note := empty $forSources | ternary "" (printf " (%d sources take %dMi more than one)" (len .sources) $forSources) }}
  {{- fail (printf "raise %sresources.limits.memory to %dMi%s, or lower limits.memory, store.memory or memoryHeadroom" $owner $need $note) }}
{{- end }}
{{- toYaml $resources }}
{{- end }}
