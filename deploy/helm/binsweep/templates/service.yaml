{{- range include "binsweep.deployments" . | fromJsonArray }}
---
# Any pod will do for the store, since standbys forward to the leader.
apiVersion: v1
kind: Service
metadata:
  {{- include "binsweep.metadata" (dict "root" .) | nindent 2 }}
spec:
  selector:
    {{- include "binsweep.selector" . | nindent 4 }}
  ports:
    - { name: store, port: {{ .Values.ports.store }}, targetPort: store, appProtocol: tcp }
    - { name: http, port: {{ .Values.ports.http }}, targetPort: http, appProtocol: http }
{{- end }}
