{{/* Each of these takes the chart's root for what the groups share, or an item of "binsweep.deployments". */}}

{{/* Also the Service's name, and so the `job` of a Deployment's metrics. */}}
{{- define "binsweep.name" -}}
{{- if not (hasPrefix "binsweep" .Release.Name) }}binsweep-{{ end }}{{ replace "." "-" .Release.Name }}
{{- with .group }}-{{ . }}{{ end }}
{{- end }}

{{/* With the release and the group, so that one Deployment's Service never leads to another's store. */}}
{{- define "binsweep.selector" -}}
app.kubernetes.io/name: binsweep
app.kubernetes.io/instance: {{ quote .Release.Name }}
{{- with .group }}
binsweep/group: {{ quote . }}
{{- end }}
{{- end }}

{{/* Takes `root`, and optionally more `labels` and a `suffix` for the name. */}}
{{- define "binsweep.metadata" -}}
name: {{ include "binsweep.name" .root }}{{ .suffix }}
namespace: {{ quote .root.Release.Namespace }}
labels:
  {{- include "binsweep.selector" .root | nindent 2 }}
  app.kubernetes.io/version: {{ quote .root.Chart.AppVersion }}
  app.kubernetes.io/managed-by: {{ .root.Release.Service }}
  {{- with .labels }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}
