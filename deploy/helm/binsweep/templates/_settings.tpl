{{/* A nested `section` as one YAML mapping, from dotted names that start with `prefix` to values. */}}
{{- define "binsweep.flatten" -}}
{{- range $name, $value := .section }}
  {{- if and (kindIs "map" $value) $value (not (kindIs "string" $value.secret)) }}
    {{- include "binsweep.flatten" (dict "section" $value "prefix" (print $.prefix $name ".")) }}
  {{- else if not (kindIs "invalid" $value) }}
{{ print $.prefix $name | quote }}: {{ toJson $value }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "binsweep.overrides" -}}
{{- include "binsweep.flatten" (dict "section" .Values.settings "prefix" "") }}
{{- end }}

{{/* What the daemon will see, flattened: `config`, with `settings` on top. */}}
{{- define "binsweep.effective" -}}
{{- $file := include "binsweep.flatten" (dict "section" (fromToml .Values.config) "prefix" "") | fromYaml }}
{{- mergeOverwrite $file (include "binsweep.overrides" . | fromYaml) | toYaml }}
{{- end }}

{{/* Names everything that is missing at once. `helm lint` only logs this, so the defaults pass it. */}}
{{- define "binsweep.requirements" -}}
{{- with (fromToml .Values.config).Error }}
  {{- fail (print "config is not valid TOML: " .) }}
{{- end }}
{{- $has := include "binsweep.effective" . | fromYaml }}
{{- $missing := list }}
{{- if not .Values.image.repository }}
  {{- $missing = append $missing "image.repository: where you pushed the image that the Dockerfile builds" }}
{{- end }}
{{- if not (or $has.rule $has.bloom) }}
  {{- $missing = append $missing "config: a binsweep.toml with a [[rule]], as in --set-file config=binsweep.toml" }}
{{- end }}
{{- $required := dict
  "source.url" "the primary, such as mysql://binsweep@db-primary:3306"
  "state.table" "the MySQL table for the checkpoint and the leadership, such as binsweep.state"
  "state.name" "this release's row in that table, which no other release may use" }}
{{- if include "binsweep.sources" . | fromJson }}
  {{- $_ := unset $required "source.url" }}
  {{- $_ = set $required "state.url" "the primary that holds state.table, which has no default with named sources" }}
{{- end }}
{{- range $setting, $meaning := $required }}
  {{- if not (get $has $setting) }}
    {{- $missing = append $missing (printf "settings.%s, or the same in config: %s" $setting $meaning) }}
  {{- end }}
{{- end }}
{{- if not (keys $has | join "\n" | regexMatch `(?m)^cache\.\w+\.url$`) }}
  {{- $missing = append $missing "settings.cache.main.url, or the same in config: a cache, such as redis://cache:6379" }}
{{- end }}
{{- with $missing }}
  {{- fail (print "set these values:\n  " (join "\n  " .)) }}
{{- end }}
{{- end }}

{{/* `settings` as environment variables. A pod keeps those that it began with, so an upgrade with a
     mistake in them cannot stop the old pods from restarting. */}}
{{- define "binsweep.environment" -}}
{{- range $setting, $value := include "binsweep.overrides" . | fromYaml }}
  {{- if has $setting (list "store.listen" "store.advertise") }}
    {{- fail (printf "remove settings.%s: the chart sets it from listenAddress, ports and the pod's IP" $setting) }}
  {{- end }}
- name: BINSWEEP__{{ replace "." "__" $setting | upper }}
  {{- if not (kindIs "map" $value) }}
    {{- /* JSON keeps a large number out of exponent form. Kubernetes turns $$ back into $. */}}
  value: {{ kindIs "float64" $value | ternary (toJson $value) (join "," $value) | replace "$" "$$" | quote }}
  {{- else if not $value }}
    {{- fail (printf "settings.%s is empty, which a variable cannot say: write it in config" $setting) }}
  {{- else if ne (keys $value | sortAlpha | join " ") "key secret" }}
    {{- fail (printf "write settings.%s as { secret: NAME, key: KEY }" $setting) }}
  {{- else if hasSuffix "_file" $setting }}
  value: /run/secrets/binsweep/{{ $setting }}
  {{- else }}
  valueFrom:
    secretKeyRef: { name: {{ quote $value.secret }}, key: {{ quote $value.key }} }
  {{- end }}
{{- end }}
{{- end }}

{{/* The sources of the volume that those _file settings point into. */}}
{{- define "binsweep.secretFiles" -}}
{{- range $setting, $value := include "binsweep.overrides" . | fromYaml }}
  {{- if and (kindIs "map" $value) (hasSuffix "_file" $setting) }}
- secret:
    name: {{ quote $value.secret }}
    items: [{ key: {{ quote $value.key }}, path: {{ $setting }} }]
  {{- end }}
{{- end }}
{{- end }}
