{{/* A JSON object with the group of each [sources.NAME], or "" where it has none. It is empty for a
     plain [source]. Mistakes are left for "binsweep.sourceMistakes" to name. */}}
{{- define "binsweep.sources" -}}
{{- $has := include "binsweep.effective" . | fromYaml }}
{{- $sources := dict }}
{{- range list (fromToml .Values.config).sources (get (.Values.settings | default dict) "sources") }}
  {{- if kindIs "map" . }}
    {{- range $name, $source := . }}
      {{- if not (kindIs "invalid" $source) }}
        {{- $_ := set $sources $name (get $has (printf "sources.%s.group" $name) | toString) }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
{{- toJson $sources }}
{{- end }}

{{/* A JSON list with an item for each Deployment. An item stands in for the chart's root: its `Values`
     have the group's own on top. It also has the `group`, which is "" without groups, and the names
     of its `sources`. */}}
{{- define "binsweep.deployments" -}}
{{- $sources := include "binsweep.sources" . | fromJson }}
{{- $deployments := list }}
{{- range $group := values $sources | uniq | sortAlpha | default (list "") }}
  {{- $values := deepCopy (omit $.Values "groups") }}
  {{- range $name, $own := get ($.Values.groups | default dict) $group | default dict }}
    {{- if has $name (list "resources" "settings" "podLabels" "podAnnotations") }}
      {{- $own = mergeOverwrite (get $values $name | default dict) $own }}
    {{- end }}
    {{- $_ := set $values $name $own }}
  {{- end }}
  {{- $members := list }}
  {{- range $name, $itsGroup := $sources }}
    {{- if eq $itsGroup $group }}
      {{- $members = append $members $name }}
    {{- end }}
  {{- end }}
  {{- $chart := dict "AppVersion" $.Chart.AppVersion }}
  {{- $deployments = append $deployments (dict "Values" $values "Release" $.Release "Chart" $chart "group" $group "sources" $members) }}
{{- end }}
{{- toJson $deployments }}
{{- end }}

{{/* Refuses named sources that the daemon would refuse. */}}
{{- define "binsweep.sourceMistakes" -}}
{{- $has := include "binsweep.effective" . | fromYaml }}
{{- range $name, $_ := include "binsweep.sources" . | fromJson }}
  {{- if or (gt (len $name) 32) (not (regexMatch `^[a-z0-9]+([-_][a-z0-9]+)*$` $name)) }}
    {{- fail (printf "rename the source %q: write up to 32 lower-case letters and digits, with a single - or _ between them" $name) }}
  {{- end }}
  {{- if not (get $has (printf "sources.%s.url" $name)) }}
    {{- fail (printf "the source %s has no primary: set settings.sources.%s.url, or the same in config" $name $name) }}
  {{- end }}
  {{- if kindIs "map" (get $has (printf "sources.%s.group" $name)) }}
    {{- fail (printf "write sources.%s.group as plain text: the chart needs it to name a Deployment" $name) }}
  {{- end }}
  {{- range list "source.url" "source.replicas" "source.group" }}
    {{- if get $has . }}
      {{- fail (printf "move %s into one of the named sources: beside them, `source` holds only what they share" .) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}

{{/* Refuses groups that would leave a source unread, or that Kubernetes cannot name. */}}
{{- define "binsweep.groupMistakes" -}}
{{- if hasKey (fromToml .Values.config) "group" }}
  {{- fail "remove the top-level `group` from config: the chart runs every group, and sets it for each" }}
{{- end }}
{{- $deployments := include "binsweep.deployments" . | fromJsonArray }}
{{- $groups := list }}
{{- range $deployments }}
  {{- if .group }}
    {{- $groups = append $groups .group }}
    {{- if or (gt (len .group) 32) (not (regexMatch `^[a-z0-9]+(-[a-z0-9]+)*$` .group)) }}
      {{- fail (printf "rename the group %q: it is part of a Service's name, so write up to 32 lower-case letters and digits, with a single - between them" .group) }}
    {{- end }}
    {{- $name := include "binsweep.name" . }}
    {{- if gt (len $name) 63 }}
      {{- fail (printf "shorten the name of the group %s or of the release: the Service %s would have %d characters, and Kubernetes allows 63" .group $name (len $name)) }}
    {{- end }}
  {{- else if gt (len $deployments) 1 }}
    {{- fail (printf "no Deployment would follow %s: set sources.NAME.group for every source, or for none" (join ", " .sources)) }}
  {{- end }}
{{- end }}
{{- range $group, $_ := .Values.groups }}
  {{- if not (has $group $groups) }}
    {{- fail (printf "no source is in the group %s: remove groups.%s, or set sources.NAME.group to it (the sources' groups: %s)" $group $group (join ", " $groups | default "none")) }}
  {{- end }}
{{- end }}
{{- end }}
