# promtool test rules dashboards/alerts.sources.test.yaml
#
# The alerts with named sources. alerts.test.yaml has a plain [source], and explains the notation.
# Each job is a group. The source `bad` should fire, and `good` beside it should not.
rule_files: [alerts.yaml]
evaluation_interval: 30s

tests:
  - name: one group has only standbys, another has gone, and two have a leader each
    interval: 30s
    input_series:
      - { series: 'binsweep_leader{namespace="shop", job="binsweep-shop-eu", instance="a"}', values: 0x20 }
      - { series: 'binsweep_leader{namespace="shop", job="binsweep-shop-us", instance="b"}', values: 1x20 }
      - { series: 'binsweep_leader{namespace="shop", job="binsweep-shop-in", instance="c"}', values: 1x20 }
      - { series: 'binsweep_leader{namespace="shop", job="binsweep-shop-br", instance="d"}', values: 1 stale }
    alert_rule_test:
      - alertname: BinsweepNoLeader
        eval_time: 1m
        exp_alerts:
          - exp_labels: { severity: critical, namespace: shop, job: binsweep-shop-eu }
            exp_annotations:
              summary: Every instance is a standby, so nothing is being deleted.
              runbook: docs/runbook.md#binsweepnoleader
      - alertname: BinsweepDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: critical, namespace: shop, job: binsweep-shop-br }
            exp_annotations:
              summary: No instance answers Prometheus.
              runbook: docs/runbook.md#binsweepdown
      - { alertname: BinsweepSeveralLeaders, eval_time: 10m }

  - name: one source is down and then another, beside a deployment with a plain source that is down
    interval: 30s
    input_series:
      - { series: 'binsweep_source_up{job="eu", source="bad"}', values: 0x10 }
      - { series: 'binsweep_source_up{job="eu", source="later"}', values: 1x3 0x6 }
      - { series: 'binsweep_source_up{job="eu", source="good"}', values: 1x10 }
      - { series: 'binsweep_problem{job="eu", kind="source_down", severity="stale"}', values: 1x10 }
      - { series: 'binsweep_source_up{job="plain"}', values: 0x10 }
      - { series: 'binsweep_problem{job="plain", kind="source_down", severity="stale"}', values: 1x10 }
    alert_rule_test:
      - { alertname: BinsweepSourceDown, eval_time: 30s }
      - alertname: BinsweepSourceDown
        eval_time: 2m30s
        exp_alerts:
          - &bad-is-down
            exp_labels: { severity: critical, job: eu, source: bad }
            exp_annotations:
              summary: The binlog of source bad is not being read.
              runbook: docs/runbook.md#binsweepsourcedown
          - &plain-is-down
            exp_labels: { severity: critical, job: plain }
            exp_annotations: &unnamed
              summary: The binlog is not being read.
              runbook: docs/runbook.md#binsweepsourcedown
      - alertname: BinsweepSourceDown
        eval_time: 3m
        exp_alerts:
          - *bad-is-down
          - *plain-is-down
          - exp_labels: { severity: critical, job: eu, source: later }
            exp_annotations:
              summary: The binlog of source later is not being read.
              runbook: docs/runbook.md#binsweepsourcedown

  - name: the daemon has a problem that no source's series shows
    interval: 30s
    input_series:
      - { series: 'binsweep_source_up{job="eu", source="good"}', values: 1x10 }
      - { series: 'binsweep_problem{job="eu", kind="source_down", severity="stale"}', values: 1x10 }
    alert_rule_test:
      - alertname: BinsweepSourceDown
        eval_time: 1m
        exp_alerts:
          - { exp_labels: { severity: critical, job: eu }, exp_annotations: *unnamed }

  - name: problems with no alert of their own list the sources of their own group
    interval: 30s
    input_series:
      - series: binsweep_problem{job="eu", kind="rule_broken", severity="stale", subject="rule users", fix="correct it"}
        values: 1x30
      - series: binsweep_problem{job="eu", kind="replica_unlisted", severity="warning", subject="replica r2", fix="list it"}
        values: 1x30
      - { series: 'binsweep_source_problems{job="eu", source="worse", severity="stale"}', values: 2x30 }
      - { series: 'binsweep_source_problems{job="eu", source="bad", severity="stale"}', values: 1x30 }
      - { series: 'binsweep_source_problems{job="eu", source="good", severity="stale"}', values: 0x30 }
      - { series: 'binsweep_source_problems{job="eu", source="risky", severity="warning"}', values: 1x30 }
      - { series: 'binsweep_source_problems{job="us", source="other", severity="stale"}', values: 1x30 }
      - { series: 'binsweep_source_problems{namespace="blog", job="eu", source="other", severity="warning"}', values: 1x30 }
    alert_rule_test:
      - alertname: BinsweepStale
        eval_time: 1m
        exp_alerts:
          - exp_labels: { severity: critical, job: eu, kind: rule_broken, subject: rule users, fix: correct it }
            exp_annotations:
              summary: "Keys are stale or changes are being missed: rule_broken, rule users. Fix: correct it. Sources with stale problems: bad, worse"
              runbook: docs/runbook.md#binsweepstale
      - alertname: BinsweepAtRisk
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, job: eu, kind: replica_unlisted, subject: replica r2, fix: list it }
            exp_annotations:
              summary: "Keys could go stale: replica_unlisted, replica r2. Fix: list it. Sources with warnings: risky"
              runbook: docs/runbook.md#binsweepatrisk

  - name: one source's deletes stall, and the leader changes meanwhile
    interval: 30s
    input_series:
      - { series: 'binsweep_oldest_owed_seconds{job="eu", instance="a", source="bad", cache="main", pass="first"}', values: 40 70 stale }
      - { series: 'binsweep_oldest_owed_seconds{job="eu", instance="b", source="bad", cache="main", pass="first"}', values: _x3 130x9 }
      - { series: 'binsweep_oldest_owed_seconds{job="eu", instance="b", source="good", cache="main", pass="first"}', values: _x3 5x9 }
      - { series: 'binsweep_problem{job="eu", kind="deletes_late", severity="stale", subject="cache main"}', values: 1x12 }
    alert_rule_test:
      - { alertname: BinsweepDeletesLate, eval_time: 1m30s }
      - alertname: BinsweepDeletesLate
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: critical, job: eu, source: bad, cache: main }
            exp_annotations:
              summary: The deletes of cache main from source bad are late.
              runbook: docs/runbook.md#binsweepdeleteslate

  - name: one source's second deletes stall, under a delay of two minutes
    interval: 30s
    input_series:
      - { series: 'binsweep_problem{job="eu", kind="second_deletes_late", severity="warning", subject="cache main"}', values: 1x30 }
      - { series: 'binsweep_oldest_owed_seconds{job="eu", source="bad", cache="main", pass="second"}', values: 900x30 }
      - { series: 'binsweep_source_problems{job="eu", source="bad", severity="warning"}', values: 1x30 }
      - { series: 'binsweep_oldest_owed_seconds{job="eu", source="good", cache="main", pass="second"}', values: 120x30 }
      - { series: 'binsweep_source_problems{job="eu", source="good", severity="warning"}', values: 0x30 }
      # BinsweepDeletesLate covers this one.
      - { series: 'binsweep_oldest_owed_seconds{job="eu", source="worse", cache="main", pass="first"}', values: 900x30 }
      - { series: 'binsweep_oldest_owed_seconds{job="eu", source="worse", cache="main", pass="second"}', values: 900x30 }
      - { series: 'binsweep_source_problems{job="eu", source="worse", severity="warning"}', values: 1x30 }
      # This one's warning is of another kind.
      - { series: 'binsweep_oldest_owed_seconds{job="us", source="good", cache="main", pass="second"}', values: 120x30 }
      - { series: 'binsweep_source_problems{job="us", source="good", severity="warning"}', values: 1x30 }
    alert_rule_test:
      - alertname: BinsweepSecondDeletesLate
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, job: eu, source: bad, cache: main }
            exp_annotations:
              summary: The second deletes of cache main from source bad are late.
              runbook: docs/runbook.md#binsweepseconddeleteslate

  - name: a quiet source is slow, beside one with a thousand times the deletes
    interval: 30s
    input_series:
      - { series: 'binsweep_invalidation_lag_seconds_bucket{job="eu", source="bad", cache="main", pass="first", le="5"}', values: 0+90x30 }
      - { series: 'binsweep_invalidation_lag_seconds_bucket{job="eu", source="bad", cache="main", pass="first", le="10"}', values: 0+100x30 }
      - { series: 'binsweep_invalidation_lag_seconds_bucket{job="eu", source="bad", cache="main", pass="first", le="+Inf"}', values: 0+100x30 }
      - { series: 'binsweep_invalidation_lag_seconds_bucket{job="eu", source="good", cache="main", pass="first", le="5"}', values: 0+100000x30 }
      - { series: 'binsweep_invalidation_lag_seconds_bucket{job="eu", source="good", cache="main", pass="first", le="10"}', values: 0+100000x30 }
      - { series: 'binsweep_invalidation_lag_seconds_bucket{job="eu", source="good", cache="main", pass="first", le="+Inf"}', values: 0+100000x30 }
    alert_rule_test:
      - alertname: BinsweepLagHigh
        eval_time: 10m30s
        exp_alerts:
          - exp_labels: { severity: warning, job: eu, source: bad, cache: main }
            exp_annotations:
              summary: The p99 lag of cache main from source bad is 9.5s.
              runbook: docs/runbook.md#binsweeplaghigh

  - name: one source has a replica left out, a backlog and dead letters
    interval: 30s
    input_series:
      - { series: 'binsweep_replica_left_out{job="eu", source="bad", server="r1:3306"}', values: 1x20 }
      - { series: 'binsweep_replica_left_out{job="eu", source="good", server="r1:3306"}', values: 0x20 }
      - { series: 'binsweep_problem{job="eu", kind="replica_left_out", severity="stale", subject="replica r1:3306"}', values: 1x20 }
      - { series: 'binsweep_retry_backlog{job="eu", source="bad"}', values: 3x20 }
      - { series: 'binsweep_retry_backlog{job="eu", source="good"}', values: 900x5 0x14 }
      - { series: 'binsweep_dead_letters{job="eu", source="bad"}', values: 2x20 }
      - { series: 'binsweep_dead_letters{job="eu", source="good"}', values: 0x20 }
      - { series: 'binsweep_problem{job="eu", kind="dead_letters", severity="stale"}', values: 1x20 }
    alert_rule_test:
      - alertname: BinsweepReplicaLeftOut
        eval_time: 1m
        exp_alerts:
          - exp_labels: { severity: critical, job: eu, source: bad, server: "r1:3306" }
            exp_annotations:
              summary: Second deletes no longer wait for replica r1:3306 of source bad.
              runbook: docs/runbook.md#binsweepreplicaleftout
      - alertname: BinsweepRetryBacklog
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, job: eu, source: bad }
            exp_annotations:
              summary: "RabbitMQ has held parked work from source bad for 10 minutes. Messages: 3."
              runbook: docs/runbook.md#binsweepretrybacklog
      - alertname: BinsweepDeadLetters
        eval_time: 1m
        exp_alerts:
          - exp_labels: { severity: critical, job: eu, source: bad }
            exp_annotations:
              summary: Some parked deletes from source bad will not be retried.
              runbook: docs/runbook.md#binsweepdeadletters

  - name: each checkpoint is held against the retention of its own source
    interval: 30s
    input_series:
      - { series: 'binsweep_checkpoint_age_seconds{job="eu", source="bad"}', values: 2000x9 }
      - { series: 'binsweep_binlog_retention_seconds{job="eu", source="bad"}', values: 3600x9 }
      - { series: 'binsweep_problem{job="eu", kind="checkpoint_near_expiry", severity="warning"}', values: 1x9 }
      - { series: 'binsweep_checkpoint_age_seconds{job="eu", source="good"}', values: 2000x9 }
      - { series: 'binsweep_binlog_retention_seconds{job="eu", source="good"}', values: 86400x9 }
      # The retention of these two is no longer known, though that of the others is.
      - { series: 'binsweep_checkpoint_age_seconds{job="eu", source="lost"}', values: 2000x9 }
      - { series: 'binsweep_binlog_retention_seconds{job="eu", source="lost"}', values: 3600 stale }
      - { series: 'binsweep_checkpoint_age_seconds{job="eu", source="roomy"}', values: 2000x9 }
      - { series: 'binsweep_binlog_retention_seconds{job="eu", source="roomy"}', values: 86400 stale }
      # This binlog never expires.
      - { series: 'binsweep_checkpoint_age_seconds{job="eu", source="endless"}', values: 900000x9 }
    alert_rule_test:
      - alertname: BinsweepCheckpointNearExpiry
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: critical, job: eu, source: bad }
            exp_annotations:
              summary: The checkpoint's age is over half of the binlog's retention on source bad.
              runbook: docs/runbook.md#binsweepcheckpointnearexpiry
          - exp_labels: { severity: critical, job: eu, source: lost }
            exp_annotations:
              summary: The checkpoint's age is over half of the binlog's retention on source lost.
              runbook: docs/runbook.md#binsweepcheckpointnearexpiry

  - name: one source's saves keep failing, while a few of another's failed once
    interval: 30s
    input_series:
      - { series: 'binsweep_checkpoint_errors_total{job="eu", source="bad"}', values: 0+9x20 }
      - { series: 'binsweep_checkpoint_errors_total{job="eu", source="good"}', values: 0 3x19 }
      - { series: 'binsweep_problem{job="eu", kind="checkpoint_not_saved", severity="warning"}', values: _ 1x19 }
    alert_rule_test:
      - alertname: BinsweepCheckpointNotSaved
        eval_time: 5m30s
        exp_alerts:
          - exp_labels: { severity: warning, job: eu, source: bad }
            exp_annotations:
              summary: Saving the checkpoint of source bad keeps failing.
              runbook: docs/runbook.md#binsweepcheckpointnotsaved
