{{- include "binsweep.requirements" . }}
{{- include "binsweep.sourceMistakes" . }}
{{- include "binsweep.groupMistakes" . }}
{{- $secretFiles := include "binsweep.secretFiles" . | trim }}
{{- range include "binsweep.deployments" . | fromJsonArray }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "binsweep.metadata" (dict "root" .) | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    # A pod stops only once another is ready to take the leadership.
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  selector:
    matchLabels:
      {{- include "binsweep.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "binsweep.selector" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      annotations:
        # Running pods reload the rules. Any other change to the file needs new pods.
        checksum/settings: {{ omit (fromToml .Values.config) "rule" "bloom" | toJson | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      # The leadership is in MySQL, so the daemon never calls Kubernetes.
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        {{- with .Values.runAsUser }}
        runAsUser: {{ int64 . }}
        runAsGroup: {{ int64 . }}
        {{- end }}
        seccompProfile: { type: RuntimeDefault }
      {{- range $field, $value := pick .Values "nodeSelector" "tolerations" "affinity" "priorityClassName" "serviceAccountName" }}
      {{- if $value }}
      {{- dict $field $value | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: {{ .Values.spreadOverNodes }}
          labelSelector:
            matchLabels:
              {{- include "binsweep.selector" . | nindent 14 }}
          # If the outgoing pods counted too, an update could end with both new ones on one node.
          matchLabelKeys: [pod-template-hash]
      containers:
        - name: binsweep
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [run, --config, /etc/binsweep/binsweep.toml]
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: { fieldPath: status.podIP }
            - name: BINSWEEP__HTTP__LISTEN
              value: "{{ .Values.listenAddress }}:{{ .Values.ports.http }}"
            - name: BINSWEEP__STORE__LISTEN
              value: "{{ .Values.listenAddress }}:{{ .Values.ports.store }}"
            - name: BINSWEEP__STORE__ADVERTISE
              value: "$(POD_IP):{{ .Values.ports.store }}"
            {{- with .group }}
            - name: BINSWEEP__GROUP
              value: {{ quote . }}
            {{- end }}
            {{- with include "binsweep.environment" . | trim }}
            {{- nindent 12 . }}
            {{- end }}
          ports:
            - { name: store, containerPort: {{ .Values.ports.store }} }
            - { name: http, containerPort: {{ .Values.ports.http }} }
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 2
            timeoutSeconds: 2
          # Patient, since a standby replaces a stuck leader long before a restart would.
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            # Nodes send readers here until they hear that the pod has left the Service.
            preStop:
              sleep: { seconds: 5 }
          # A mistake in the configuration then shows in `kubectl describe pod`.
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            {{- include "binsweep.resources" . | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          # Whole folders, since a subPath mount never sees an update.
          volumeMounts:
            - { name: config, mountPath: /etc/binsweep, readOnly: true }
            {{- if $secretFiles }}
            - { name: secrets, mountPath: /run/secrets/binsweep, readOnly: true }
            {{- end }}
      volumes:
        - name: config
          configMap: { name: {{ include "binsweep.name" $ }} }
        {{- with $secretFiles }}
        - name: secrets
          projected:
            sources:
              {{- nindent 14 . }}
        {{- end }}
{{- end }}
