{{- range include "binsweep.deployments" . | fromJsonArray }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "binsweep.metadata" (dict "root" .) | nindent 2 }}
spec:
  maxUnavailable: 1
  # Pods that never became ready must not block a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "binsweep.selector" . | nindent 6 }}
{{- end }}
