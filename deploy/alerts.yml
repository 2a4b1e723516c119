# Alerts for any process that runs the connector, whatever its job label.
# docs/runbook.md has an entry for each, and alerts_test.yml tests each.
#
# increase() cannot see what was counted before a series' first scrape. Where a
# single event matters, "or (x > 0 unless x offset 15m)" covers that case.
groups:
  - name: beampubsub-process
    rules:
      - alert: BeamPubSubProcessDown
        expr: up == 0 and on (job, instance) last_over_time(beampubsub_restarts_total[1d])
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} ran the connector and no longer answers scrapes."
          runbook: docs/runbook.md#beampubsubprocessdown

      - alert: BeamPubSubProcessRestarting
        expr: changes(process_start_time_seconds[30m]) >= 3 and on (job, instance) beampubsub_restarts_total
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} was replaced {{ $value }} times in 30 minutes, losing its residue each time."
          runbook: docs/runbook.md#beampubsubprocessrestarting

      - alert: BeamPubSubJobRestarting
        expr: increase(beampubsub_restarts_total[15m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: "A job on {{ $labels.instance }} keeps failing and starting again."
          runbook: docs/runbook.md#beampubsubjobrestarting

      - alert: BeamPubSubStepStuck
        expr: beampubsub_step_call_seconds > 120
        labels: {severity: critical}
        annotations:
          summary: "Step {{ $labels.step }} on {{ $labels.instance }} has been in one call for {{ $value | humanizeDuration }}."
          runbook: docs/runbook.md#beampubsubstepstuck

  - name: beampubsub-source
    rules:
      - alert: BeamPubSubSourceUnreachable
        expr: beampubsub_source_connected == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach {{ $labels.subscription }}."
          runbook: docs/runbook.md#beampubsubsourceunreachable

      - alert: BeamPubSubBundlesNotFinalized
        expr: beampubsub_source_overdue_bundles > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The runner is not finalizing bundles, so messages of {{ $labels.subscription }} are not acknowledged."
          runbook: docs/runbook.md#beampubsubbundlesnotfinalized

      - alert: BeamPubSubMessagesHeldTooLong
        expr: beampubsub_source_oldest_held_age_seconds > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A message of {{ $labels.subscription }} has waited {{ $value | humanizeDuration }} for its acknowledgement."
          runbook: docs/runbook.md#beampubsubmessagesheldtoolong

      - alert: BeamPubSubWatermarkBehind
        # A backlog that is being worked off is old, but its lag falls.
        expr: beampubsub_source_watermark_lag_seconds > 600 unless deriv(beampubsub_source_watermark_lag_seconds[10m]) < -0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The watermark of {{ $labels.subscription }} is {{ $value | humanizeDuration }} behind and not catching up."
          runbook: docs/runbook.md#beampubsubwatermarkbehind

      - alert: BeamPubSubAcksLost
        expr: rate(beampubsub_source_messages_expired_total[5m]) + rate(beampubsub_source_ack_failures_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Leases or acknowledgements of {{ $labels.subscription }} keep failing, which makes duplicates."
          runbook: docs/runbook.md#beampubsubackslost

      - alert: BeamPubSubMessagesLate
        expr: rate(beampubsub_source_messages_late_total[5m]) / rate(beampubsub_source_messages_received_total[5m]) > 0.05
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the messages of {{ $labels.subscription }} arrive behind the watermark."
          runbook: docs/runbook.md#beampubsubmessageslate

      - alert: BeamPubSubTimestampsUnusable
        expr: rate(beampubsub_source_timestamp_fallbacks_total[5m]) / rate(beampubsub_source_messages_received_total[5m]) > 0.01
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the messages of {{ $labels.subscription }} have no usable timestamp."
          runbook: docs/runbook.md#beampubsubtimestampsunusable

      - alert: BeamPubSubMessagesUndecodable
        expr: |
          increase(beampubsub_source_messages_undecodable_total[15m]) > 0
          or (beampubsub_source_messages_undecodable_total > 0 unless beampubsub_source_messages_undecodable_total offset 15m)
        labels: {severity: warning}
        annotations:
          summary: "Messages of {{ $labels.subscription }} could not be decoded."
          runbook: docs/runbook.md#beampubsubmessagesundecodable

  - name: beampubsub-sink
    rules:
      - alert: BeamPubSubSinkUnreachable
        expr: beampubsub_sink_connected == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach {{ $labels.topic }}."
          runbook: docs/runbook.md#beampubsubsinkunreachable

      - alert: BeamPubSubSinkBlocked
        expr: rate(beampubsub_sink_blocked_seconds_total[5m]) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Publishing to {{ $labels.topic }} holds the pipeline up most of the time."
          runbook: docs/runbook.md#beampubsubsinkblocked

      - alert: BeamPubSubMessagesDeadLettered
        expr: |
          increase(beampubsub_sink_messages_dead_lettered_total[15m]) > 0
          or (beampubsub_sink_messages_dead_lettered_total > 0 unless beampubsub_sink_messages_dead_lettered_total offset 15m)
        labels: {severity: warning}
        annotations:
          summary: "Messages for {{ $labels.topic }} were dead-lettered."
          runbook: docs/runbook.md#beampubsubmessagesdeadlettered

      - alert: BeamPubSubMessagesDropped
        expr: |
          increase(beampubsub_sink_messages_dropped_total[15m]) > 0
          or (beampubsub_sink_messages_dropped_total > 0 unless beampubsub_sink_messages_dropped_total offset 15m)
        labels: {severity: warning}
        annotations:
          summary: "Messages for {{ $labels.topic }} were dropped."
          runbook: docs/runbook.md#beampubsubmessagesdropped

  - name: beampubsub-calls
    rules:
      - alert: BeamPubSubCallsFailing
        expr: rate(beampubsub_process_call_errors_total[2m]) / rate(beampubsub_process_call_seconds_count[2m]) > 0.8
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "Nearly every call of {{ $labels.function }} fails, so its messages are waiting."
          runbook: docs/runbook.md#beampubsubcallsfailing

      - alert: BeamPubSubLookupStale
        # The table in use is older than a load that failed.
        expr: increase(beampubsub_lookup_load_failures_total[15m]) > 0 and beampubsub_lookup_age_seconds > 900
        labels: {severity: warning}
        annotations:
          summary: "The table of {{ $labels.function }} fails to load, and an old one is in use."
          runbook: docs/runbook.md#beampubsublookupstale

  - name: beampubsub-archive
    rules:
      - alert: BeamPubSubArchiveFilesFailed
        expr: |
          increase(beampubsub_archive_files_failed_total[15m]) > 0
          or (beampubsub_archive_files_failed_total > 0 unless beampubsub_archive_files_failed_total offset 15m)
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} could not write a file to {{ $labels.dir }}."
          runbook: docs/runbook.md#beampubsubarchivefilesfailed

  - name: beampubsub-residue
    rules:
      # Each owner has a counter of its own. These two put the owner in a label.
      - record: owner:beampubsub_shutdowns_abandoned:total
        expr: label_replace({__name__=~"beampubsub_.+_shutdowns_abandoned_total"}, "owner", "$1", "__name__", "beampubsub_(.+)_shutdowns_abandoned_total")

      - record: owner:beampubsub_failures_unreported:total
        expr: label_replace({__name__=~"beampubsub_.+_failures_unreported_total"}, "owner", "$1", "__name__", "beampubsub_(.+)_failures_unreported_total")

      - alert: BeamPubSubShutdownAbandoned
        expr: |
          increase(owner:beampubsub_shutdowns_abandoned:total[15m]) > 0
          or (owner:beampubsub_shutdowns_abandoned:total > 0 unless owner:beampubsub_shutdowns_abandoned:total offset 15m)
        labels: {severity: warning}
        annotations:
          summary: "The close of a {{ $labels.owner }} on {{ $labels.instance }} overran its budget."
          runbook: docs/runbook.md#beampubsubshutdownabandoned

      - alert: BeamPubSubAbandonedCloseStuck
        expr: beampubsub_abandoned_shutdowns_running > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} abandoned closes on {{ $labels.instance }} have not returned."
          runbook: docs/runbook.md#beampubsubabandonedclosestuck

      - alert: BeamPubSubFailureUnreported
        expr: |
          increase(owner:beampubsub_failures_unreported:total[15m]) > 0
          or (owner:beampubsub_failures_unreported:total > 0 unless owner:beampubsub_failures_unreported:total offset 15m)
        labels: {severity: critical}
        annotations:
          summary: "A {{ $labels.owner }} on {{ $labels.instance }} failed with nobody left to tell."
          runbook: docs/runbook.md#beampubsubfailureunreported
