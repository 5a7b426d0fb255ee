# Prometheus alerts for binsweep. Load them once for each Prometheus: they cover every deployment.
#
# A deployment is the instances that share `namespace` and `job`. Alerts carry those labels and not
# `instance`, so that one goes on firing when the leader changes. `critical` means that stale keys
# are being served, or soon will be.
#
# The daemon judges its own health, and exports the result as `binsweep_problem`. Some kinds of
# problem have an alert of their own, and the first two alerts cover all the others.
#
# Each group of sources is a deployment. `binsweep_problem` has no `source` label, so an alert about
# one of several named sources reads that source's own series. The part after `or on` then covers a
# plain [source], and any problem that those series do not show.
groups:
  - name: binsweep-verdict
    rules:
      - alert: BinsweepStale
        expr: |
          group by (namespace, job, kind, subject, fix) (binsweep_problem{
            severity="stale",
            kind!~"no_leader|source_down|rule_may_be_stale|cache_down|replica_left_out|dead_letters|deletes_late|stale_keys"
          })
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: |-
            Keys are stale or changes are being missed: {{ $labels.kind }}, {{ $labels.subject }}. Fix: {{ $labels.fix }}.
            {{- range $index, $sample := printf `max by (source) (binsweep_source_problems{namespace=%q, job=%q, severity="stale"}) > 0` $labels.namespace $labels.job | query | sortByLabel "source" }}
            {{- if $index }},{{ else }} Sources with stale problems:{{ end }} {{ $sample.Labels.source }}
            {{- end }}
          runbook: docs/runbook.md#binsweepstale

      - alert: BinsweepAtRisk
        expr: |
          group by (namespace, job, kind, subject, fix) (binsweep_problem{
            severity="warning",
            kind!~"reload_failed|lease_not_held|checkpoint_not_saved|checkpoint_near_expiry|broker_down|second_deletes_late|store_unsure|keys_repaired"
          })
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: |-
            Keys could go stale: {{ $labels.kind }}, {{ $labels.subject }}. Fix: {{ $labels.fix }}.
            {{- range $index, $sample := printf `max by (source) (binsweep_source_problems{namespace=%q, job=%q, severity="warning"}) > 0` $labels.namespace $labels.job | query | sortByLabel "source" }}
            {{- if $index }},{{ else }} Sources with warnings:{{ end }} {{ $sample.Labels.source }}
            {{- end }}
          runbook: docs/runbook.md#binsweepatrisk

  - name: binsweep-instances
    rules:
      - alert: BinsweepNoLeader
        expr: max by (namespace, job) (binsweep_leader) == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: Every instance is a standby, so nothing is being deleted.
          runbook: docs/runbook.md#binsweepnoleader

      # A target that leaves service discovery takes its `up` with it, so only the past shows that
      # it was there. One that never answered is known only by its job's name.
      - alert: BinsweepDown
        expr: |
          (
            group by (namespace, job) (last_over_time(binsweep_leader[1d]))
            or group by (namespace, job) (up{job=~".*binsweep.*"} == 0)
          )
          unless group by (namespace, job) (binsweep_leader)
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: No instance answers Prometheus.
          runbook: docs/runbook.md#binsweepdown

      - alert: BinsweepNotScraped
        expr: absent_over_time(binsweep_leader[1d])
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: This Prometheus has binsweep's alerts, but none of its metrics.
          runbook: docs/runbook.md#binsweepnotscraped

      - alert: BinsweepInstanceDown
        expr: |
          group by (namespace, job, instance) (up == 0 and last_over_time(binsweep_leader[1d]))
          and on (namespace, job) binsweep_leader
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} does not answer, so it cannot take over."
          runbook: docs/runbook.md#binsweepinstancedown

      - alert: BinsweepSeveralLeaders
        expr: sum by (namespace, job) (binsweep_leader) > 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} instances lead under one job and namespace."
          runbook: docs/runbook.md#binsweepseveralleaders

      - alert: BinsweepLeaseNotHeld
        expr: group by (namespace, job) (binsweep_problem{kind="lease_not_held"})
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The leader cannot renew its lease, and no standby has taken over.
          runbook: docs/runbook.md#binsweepleasenotheld

      - alert: BinsweepRulesReloadFailed
        expr: group by (namespace, job) (binsweep_problem{kind="reload_failed"})
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The changed configuration was refused, and the old rules are running.
          runbook: docs/runbook.md#binsweeprulesreloadfailed

  - name: binsweep-freshness
    rules:
      # The range carries it across a change of leader, which would otherwise start `for` again.
      - alert: BinsweepDeletesLate
        expr: |
          group by (namespace, job, source, cache) (
            max_over_time(binsweep_oldest_owed_seconds{source!="", pass="first"}[1m]) > 5
          )
          or on (namespace, job) group by (namespace, job, cache) (label_replace(
            max_over_time(binsweep_problem{kind="deletes_late"}[1m]), "cache", "$1", "subject", "cache (.*)"
          ))
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: The deletes of cache {{ $labels.cache }}{{ with $labels.source }} from source {{ . }}{{ end }} are late.
          runbook: docs/runbook.md#binsweepdeleteslate

      # Only the daemon knows the delay and the dismissals, so it must have a warning too.
      - alert: BinsweepSecondDeletesLate
        expr: |
          group by (namespace, job, source, cache) (
            (
              binsweep_oldest_owed_seconds{source!="", pass="second"} > 60
              unless ignoring (pass) binsweep_oldest_owed_seconds{pass="first"} > 5
            )
            and on (namespace, job, source) binsweep_source_problems{severity="warning"} > 0
            and on (namespace, job) binsweep_problem{kind="second_deletes_late"}
          )
          or on (namespace, job) group by (namespace, job, cache) (label_replace(
            binsweep_problem{kind="second_deletes_late"}, "cache", "$1", "subject", "cache (.*)"
          ))
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The second deletes of cache {{ $labels.cache }}{{ with $labels.source }} from source {{ . }}{{ end }} are late.
          runbook: docs/runbook.md#binsweepseconddeleteslate

      - alert: BinsweepLagHigh
        expr: |
          histogram_quantile(0.99, sum by (namespace, job, source, cache, le) (
            rate(binsweep_invalidation_lag_seconds_bucket{pass="first"}[5m])
          )) > 5
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The p99 lag of cache {{ $labels.cache }}{{ with $labels.source }} from source {{ . }}{{ end }} is {{ $value | humanizeDuration }}.
          runbook: docs/runbook.md#binsweeplaghigh

      # A gap is counted at start, before the first scrape, and `increase` does not see a series'
      # first value. The part after `or` does. Cascades are everyday work, and the verdict warns of
      # any that purges.
      - alert: BinsweepUnknownKeys
        expr: |
          group by (namespace, job, rule, reason) (
            increase(binsweep_unknown_keys_total{reason!="cascade"}[15m]) > 0
            or (
              max_over_time(binsweep_unknown_keys_total{reason!="cascade"}[15m]) > 0
              unless max_over_time(binsweep_unknown_keys_total[15m])
                == last_over_time(binsweep_unknown_keys_total[1h] offset 15m)
            )
          )
        labels:
          severity: warning
        annotations:
          summary: Rule {{ $labels.rule }} had changes whose keys could not be known ({{ $labels.reason }}).
          runbook: docs/runbook.md#binsweepunknownkeys

      - alert: BinsweepKeysNotPurged
        expr: |
          group by (namespace, job, rule) (label_replace(
            binsweep_problem{kind="rule_may_be_stale"}, "rule", "$1", "subject", "rule (.*)"
          ))
        labels:
          severity: critical
        annotations:
          summary: Rule {{ $labels.rule }} has stale keys that binsweep will not remove.
          runbook: docs/runbook.md#binsweepkeysnotpurged

      - alert: BinsweepStaleKeys
        expr: group by (namespace, job, subject) (binsweep_problem{kind="stale_keys"})
        labels:
          severity: critical
        annotations:
          summary: The audit has found stale keys of {{ $labels.subject }}.
          runbook: docs/runbook.md#binsweepstalekeys

      - alert: BinsweepKeysRepaired
        expr: group by (namespace, job, subject) (binsweep_problem{kind="keys_repaired"})
        labels:
          severity: warning
        annotations:
          summary: The audit has deleted stale keys of {{ $labels.subject }}.
          runbook: docs/runbook.md#binsweepkeysrepaired

      # A client's mark that was dropped keeps the store unsure for up to 10 minutes.
      - alert: BinsweepStoreUnsure
        expr: group by (namespace, job) (binsweep_problem{kind="store_unsure"})
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Every key reads as marked, so every cache miss goes to the primary.
          runbook: docs/runbook.md#binsweepstoreunsure

  - name: binsweep-servers
    rules:
      - alert: BinsweepSourceDown
        expr: |
          group by (namespace, job, source) (binsweep_source_up{source!=""} == 0)
          or on (namespace, job) group by (namespace, job) (binsweep_problem{kind="source_down"})
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: The binlog{{ with $labels.source }} of source {{ . }}{{ end }} is not being read.
          runbook: docs/runbook.md#binsweepsourcedown

      # The sources share the caches and the broker, so an outage of one of those is one alert.
      - alert: BinsweepCacheDown
        expr: |
          group by (namespace, job, cache) (label_replace(
            binsweep_problem{kind="cache_down"}, "cache", "$1", "subject", "cache (.*)"
          ))
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: Cache {{ $labels.cache }} does not take deletes.
          runbook: docs/runbook.md#binsweepcachedown

      - alert: BinsweepReplicaLeftOut
        expr: |
          group by (namespace, job, source, server) (binsweep_replica_left_out{source!=""} == 1)
          or on (namespace, job) group by (namespace, job, server) (label_replace(
            binsweep_problem{kind="replica_left_out"}, "server", "$1", "subject", "replica (.*)"
          ))
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: Second deletes no longer wait for replica {{ $labels.server }}{{ with $labels.source }} of source {{ . }}{{ end }}.
          runbook: docs/runbook.md#binsweepreplicaleftout

      - alert: BinsweepBrokerDown
        expr: group by (namespace, job) (binsweep_problem{kind="broker_down"})
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: RabbitMQ does not take messages.
          runbook: docs/runbook.md#binsweepbrokerdown

      # A message that is being tried is in no queue's count, so a small backlog reads 0 at times.
      - alert: BinsweepRetryBacklog
        expr: max by (namespace, job, source) (max_over_time(binsweep_retry_backlog[2m])) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "RabbitMQ has held parked work{{ with $labels.source }} from source {{ . }}{{ end }} for 10 minutes. Messages: {{ $value }}."
          runbook: docs/runbook.md#binsweepretrybacklog

      - alert: BinsweepDeadLetters
        expr: |
          group by (namespace, job, source) (binsweep_dead_letters{source!=""} > 0)
          or on (namespace, job) group by (namespace, job) (binsweep_problem{kind="dead_letters"})
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: Some parked deletes{{ with $labels.source }} from source {{ . }}{{ end }} will not be retried.
          runbook: docs/runbook.md#binsweepdeadletters

  - name: binsweep-checkpoint
    rules:
      # A leader that has never reached the source does not know the retention, and that is when
      # the checkpoint ages. The last value that any instance knew stands in.
      - alert: BinsweepCheckpointNearExpiry
        expr: |
          group by (namespace, job, source) (
            binsweep_checkpoint_age_seconds > on (namespace, job, source) group_left
              min by (namespace, job, source) (last_over_time(binsweep_binlog_retention_seconds[1d])) / 2
            unless on (namespace, job, source) binsweep_binlog_retention_seconds
          )
          or group by (namespace, job, source) (
            binsweep_checkpoint_age_seconds{source!=""} > binsweep_binlog_retention_seconds / 2
            and on (namespace, job) binsweep_problem{kind="checkpoint_near_expiry"}
          )
          or on (namespace, job) group by (namespace, job) (binsweep_problem{kind="checkpoint_near_expiry"})
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: The checkpoint's age is over half of the binlog's retention{{ with $labels.source }} on source {{ . }}{{ end }}.
          runbook: docs/runbook.md#binsweepcheckpointnearexpiry

      - alert: BinsweepCheckpointNotSaved
        expr: |
          group by (namespace, job, source) (
            increase(binsweep_checkpoint_errors_total{source!=""}[2m]) > 0
            and on (namespace, job) binsweep_problem{kind="checkpoint_not_saved"}
          )
          or on (namespace, job) group by (namespace, job) (binsweep_problem{kind="checkpoint_not_saved"})
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Saving the checkpoint{{ with $labels.source }} of source {{ . }}{{ end }} keeps failing.
          runbook: docs/runbook.md#binsweepcheckpointnotsaved
