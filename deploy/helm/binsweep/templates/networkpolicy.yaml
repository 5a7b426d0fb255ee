{{- if .Values.networkPolicy.enabled }}
{{- range include "binsweep.deployments" . | fromJsonArray }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "binsweep.metadata" (dict "root" .) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "binsweep.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{ port: {{ .Values.ports.store }} }]
      from:
        # Standbys forward to the leader.
        - podSelector:
            matchLabels:
              {{- include "binsweep.selector" . | nindent 14 }}
        {{- with .Values.networkPolicy.storeFrom }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    - ports: [{ port: {{ .Values.ports.http }} }]
      {{- with .Values.networkPolicy.httpFrom }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
{{- end }}
{{- end }}
