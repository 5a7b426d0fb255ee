# docs/deploying.md has a worked example.

image:
  # Required: where you pushed the image that the Dockerfile builds.
  repository: ""
  # The chart's appVersion if empty.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

# Required: the text of binsweep.toml, as from `--set-file config=binsweep.toml`. It goes into a
# ConfigMap, so keep passwords out of it. It may hold only the rules, with the rest in `settings`.
config: ""

# Settings that override `config`, nested as they are there. Any value can come from an existing
# Secret. For a setting that ends in _file the key is mounted, so it can be rotated without a restart.
#
#   settings:
#     source:
#       url: mysql://binsweep@db-primary:3306
#       password_file: { secret: mysql, key: password }
#     state: { table: binsweep.state, name: shop }
settings: {}

# Sources with the same `group` get a Deployment and a Service of their own, with no entry here. An
# entry gives one group its own values. `resources`, `podLabels`, `podAnnotations` and `settings`
# (only limits.memory and store.memory) are merged with the release's. `replicas`, `memoryHeadroom`,
# `spreadOverNodes`, `nodeSelector`, `tolerations`, `affinity` and `priorityClassName` replace them.
#
#   settings:
#     sources:
#       eu1: { url: "mysql://binsweep@db-eu1:3306", group: eu }
#       us1: { url: "mysql://binsweep@db-us1:3306", group: us }
#   groups:
#     us: { replicas: 3, nodeSelector: { region: us } }
groups: {}

# In each Deployment, one leads and the others stand by.
replicas: 2

# "[::]" where pods have IPv6 addresses. "$(POD_IP)" listens on the pod's IPv4 address alone.
listenAddress: 0.0.0.0
# Of the pods and of the Service.
ports:
  store: 11311
  http: 9311

# A pod needs limits.memory and store.memory, and this much more for the store's connections and the
# event being read, and 8Mi for each of its sources after the first. That sum is the memory request
# and limit, unless `resources` sets them.
memoryHeadroom: 512Mi
# No CPU limit, since throttling shows as invalidation lag.
resources:
  requests:
    cpu: 250m

# DoNotSchedule leaves a pod pending rather than put it on the same node as another.
spreadOverNodes: ScheduleAnyway
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
serviceAccountName: ""
podLabels: {}
podAnnotations: {}
# The image's user. Set it to null where the platform assigns one.
runAsUser: 65532

networkPolicy:
  enabled: false
  # NetworkPolicy peers that may use the store. The Deployment's own pods always may.
  storeFrom: []
  # Peers that may use the HTTP port. Anyone may if this is empty.
  httpFrom: []

# These two need the Prometheus Operator. `labels` are those by which your Prometheus selects them.
serviceMonitor:
  enabled: false
  labels: {}
  interval: 15s
# The alerts cover every release that a Prometheus scrapes, so enable them in only one.
prometheusRule:
  enabled: false
  labels: {}

# A ConfigMap for Grafana's sidecar. The dashboard shows every release, so enable it in only one.
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"
