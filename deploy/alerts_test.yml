# promtool test rules deploy/alerts_test.yml
#
# Samples are a minute apart. Instance "bad" must alert; any other must not.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a process of ours is down, and so is one that is not ours
    interval: 1m
    input_series:
      - {series: 'up{instance="bad"}', values: 1 1 0x90}
      - {series: 'beampubsub_restarts_total{instance="bad"}', values: 0 0 stale}
      - {series: 'up{instance="foreign"}', values: 1 1 0x90}
      - {series: 'up{instance="alive"}', values: 1x90}
      - {series: 'beampubsub_restarts_total{instance="alive"}', values: 0x90}
    alert_rule_test:
      - {alertname: BeamPubSubProcessDown, eval_time: 6m}
      - alertname: BeamPubSubProcessDown
        eval_time: 90m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad}
            exp_annotations:
              summary: bad ran the connector and no longer answers scrapes.
              runbook: docs/runbook.md#beampubsubprocessdown

  - name: a crash loop, and one deployment
    interval: 1m
    input_series:
      - {series: 'process_start_time_seconds{instance="bad"}', values: 1 2 3 4x40}
      - {series: 'beampubsub_restarts_total{instance="bad"}', values: 0x40}
      - {series: 'process_start_time_seconds{instance="deployed"}', values: 1 2x40}
      - {series: 'beampubsub_restarts_total{instance="deployed"}', values: 0x40}
      - {series: 'process_start_time_seconds{instance="foreign"}', values: 1+1x40}
    alert_rule_test:
      - {alertname: BeamPubSubProcessRestarting, eval_time: 2m}
      - alertname: BeamPubSubProcessRestarting
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations:
              summary: bad was replaced 3 times in 30 minutes, losing its residue each time.
              runbook: docs/runbook.md#beampubsubprocessrestarting
      - {alertname: BeamPubSubProcessRestarting, eval_time: 40m}

  - name: a job restarts again and again, and another once
    interval: 1m
    input_series:
      - {series: 'beampubsub_restarts_total{instance="bad"}', values: 0x15 1 2 3 4x20}
      - {series: 'beampubsub_restarts_total{instance="once"}', values: 0x15 1x23}
    alert_rule_test:
      - {alertname: BeamPubSubJobRestarting, eval_time: 16m}
      - alertname: BeamPubSubJobRestarting
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations:
              summary: A job on bad keeps failing and starting again.
              runbook: docs/runbook.md#beampubsubjobrestarting
      - {alertname: BeamPubSubJobRestarting, eval_time: 38m}

  - name: a step hangs from the first minute on, and another has slow calls
    interval: 1m
    input_series:
      - {series: 'beampubsub_step_call_seconds{instance="bad",step="main.price"}', values: 0 0+60x10}
      - {series: 'beampubsub_step_call_seconds{instance="slow",step="main.price"}', values: 0 50 110 20 80 0 60}
    alert_rule_test:
      - {alertname: BeamPubSubStepStuck, eval_time: 3m}
      - alertname: BeamPubSubStepStuck
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad, step: main.price}
            exp_annotations:
              summary: Step main.price on bad has been in one call for 3m 0s.
              runbook: docs/runbook.md#beampubsubstepstuck

  - name: a source outage, and a blip
    interval: 1m
    input_series:
      - {series: 'beampubsub_source_connected{instance="bad",subscription="orders"}', values: 1 0 0 0 1}
      - {series: 'beampubsub_source_connected{instance="blip",subscription="orders"}', values: 1 0 1 0 1}
    alert_rule_test:
      - {alertname: BeamPubSubSourceUnreachable, eval_time: 2m}
      - alertname: BeamPubSubSourceUnreachable
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad, subscription: orders}
            exp_annotations:
              summary: bad cannot reach orders.
              runbook: docs/runbook.md#beampubsubsourceunreachable
      - {alertname: BeamPubSubSourceUnreachable, eval_time: 4m}

  - name: checkpoints have stopped, or one was slow
    interval: 1m
    input_series:
      - {series: 'beampubsub_source_overdue_bundles{instance="bad",subscription="orders"}', values: 0+1x10}
      - {series: 'beampubsub_source_overdue_bundles{instance="slow",subscription="orders"}', values: 0 3 3 0x7}
    alert_rule_test:
      - {alertname: BeamPubSubBundlesNotFinalized, eval_time: 5m}
      - alertname: BeamPubSubBundlesNotFinalized
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad, subscription: orders}
            exp_annotations:
              summary: The runner is not finalizing bundles, so messages of orders are not acknowledged.
              runbook: docs/runbook.md#beampubsubbundlesnotfinalized

  - name: a stuck message, and ten-minute windows
    interval: 1m
    input_series:
      - {series: 'beampubsub_source_oldest_held_age_seconds{instance="bad",subscription="orders"}', values: 0+60x30}
      - {series: 'beampubsub_source_oldest_held_age_seconds{instance="windowed",subscription="orders"}', values: 0+60x10 0+60x10 0+60x10}
    alert_rule_test:
      - {alertname: BeamPubSubMessagesHeldTooLong, eval_time: 20m}
      - alertname: BeamPubSubMessagesHeldTooLong
        eval_time: 21m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, subscription: orders}
            exp_annotations:
              summary: A message of orders has waited 21m 0s for its acknowledgement.
              runbook: docs/runbook.md#beampubsubmessagesheldtoolong

  - name: a stuck watermark, and a day-old backlog that is being worked off
    interval: 1m
    input_series:
      - {series: 'beampubsub_source_watermark_lag_seconds{instance="bad",subscription="orders"}', values: 0+60x30}
      - {series: 'beampubsub_source_watermark_lag_seconds{instance="catching-up",subscription="orders"}', values: 86400-600x30}
      - {series: 'beampubsub_source_watermark_lag_seconds{instance="current",subscription="orders"}', values: 2x30}
    alert_rule_test:
      - {alertname: BeamPubSubWatermarkBehind, eval_time: 20m}
      - alertname: BeamPubSubWatermarkBehind
        eval_time: 21m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, subscription: orders}
            exp_annotations:
              summary: The watermark of orders is 21m 0s behind and not catching up.
              runbook: docs/runbook.md#beampubsubwatermarkbehind

  - name: leases keep expiring, or did so once
    interval: 1m
    input_series:
      - {series: 'beampubsub_source_messages_expired_total{instance="bad",subscription="orders"}', values: 0+5x20}
      - {series: 'beampubsub_source_ack_failures_total{instance="bad",subscription="orders"}', values: 0x20}
      - {series: 'beampubsub_source_messages_expired_total{instance="once",subscription="orders"}', values: 0 500x20}
      - {series: 'beampubsub_source_ack_failures_total{instance="once",subscription="orders"}', values: 0x20}
    alert_rule_test:
      - {alertname: BeamPubSubAcksLost, eval_time: 9m}
      - alertname: BeamPubSubAcksLost
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, subscription: orders}
            exp_annotations:
              summary: Leases or acknowledgements of orders keep failing, which makes duplicates.
              runbook: docs/runbook.md#beampubsubackslost

  - name: acknowledgements keep failing
    interval: 1m
    input_series:
      - {series: 'beampubsub_source_messages_expired_total{instance="bad",subscription="orders"}', values: 0x20}
      - {series: 'beampubsub_source_ack_failures_total{instance="bad",subscription="orders"}', values: 0+5x20}
    alert_rule_test:
      - {alertname: BeamPubSubAcksLost, eval_time: 9m}
      - alertname: BeamPubSubAcksLost
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, subscription: orders}
            exp_annotations:
              summary: Leases or acknowledgements of orders keep failing, which makes duplicates.
              runbook: docs/runbook.md#beampubsubackslost

  - name: many late messages, a few, and no traffic
    interval: 1m
    input_series:
      - {series: 'beampubsub_source_messages_received_total{instance="bad",subscription="orders"}', values: 0+1000x20}
      - {series: 'beampubsub_source_messages_late_total{instance="bad",subscription="orders"}', values: 0+100x20}
      - {series: 'beampubsub_source_messages_received_total{instance="few",subscription="orders"}', values: 0+1000x20}
      - {series: 'beampubsub_source_messages_late_total{instance="few",subscription="orders"}', values: 0+40x20}
      - {series: 'beampubsub_source_messages_received_total{instance="idle",subscription="orders"}', values: 7x20}
      - {series: 'beampubsub_source_messages_late_total{instance="idle",subscription="orders"}', values: 7x20}
    alert_rule_test:
      - {alertname: BeamPubSubMessagesLate, eval_time: 14m}
      - alertname: BeamPubSubMessagesLate
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, subscription: orders}
            exp_annotations:
              summary: 10% of the messages of orders arrive behind the watermark.
              runbook: docs/runbook.md#beampubsubmessageslate

  - name: many unusable timestamps, a few, and no traffic
    interval: 1m
    input_series:
      - {series: 'beampubsub_source_messages_received_total{instance="bad",subscription="orders"}', values: 0+1000x20}
      - {series: 'beampubsub_source_timestamp_fallbacks_total{instance="bad",subscription="orders"}', values: 0+20x20}
      - {series: 'beampubsub_source_messages_received_total{instance="few",subscription="orders"}', values: 0+1000x20}
      - {series: 'beampubsub_source_timestamp_fallbacks_total{instance="few",subscription="orders"}', values: 0+5x20}
      - {series: 'beampubsub_source_messages_received_total{instance="idle",subscription="orders"}', values: 7x20}
      - {series: 'beampubsub_source_timestamp_fallbacks_total{instance="idle",subscription="orders"}', values: 7x20}
    alert_rule_test:
      - {alertname: BeamPubSubTimestampsUnusable, eval_time: 14m}
      - alertname: BeamPubSubTimestampsUnusable
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, subscription: orders}
            exp_annotations:
              summary: 2% of the messages of orders have no usable timestamp.
              runbook: docs/runbook.md#beampubsubtimestampsunusable

  - name: an undecodable message before the first scrape, and another later
    interval: 1m
    input_series:
      - {series: 'beampubsub_source_messages_undecodable_total{instance="bad",subscription="orders"}', values: 1x29 2x30}
      - {series: 'beampubsub_source_messages_undecodable_total{instance="clean",subscription="orders"}', values: 0x60}
    alert_rule_test:
      - alertname: BeamPubSubMessagesUndecodable
        eval_time: 0m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, subscription: orders}
            exp_annotations:
              summary: Messages of orders could not be decoded.
              runbook: docs/runbook.md#beampubsubmessagesundecodable
      - {alertname: BeamPubSubMessagesUndecodable, eval_time: 25m}
      - alertname: BeamPubSubMessagesUndecodable
        eval_time: 31m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, subscription: orders}
            exp_annotations:
              summary: Messages of orders could not be decoded.
              runbook: docs/runbook.md#beampubsubmessagesundecodable
      - {alertname: BeamPubSubMessagesUndecodable, eval_time: 50m}

  - name: a sink outage, and a blip
    interval: 1m
    input_series:
      - {series: 'beampubsub_sink_connected{instance="bad",topic="paid"}', values: 1 0 0 0 1}
      - {series: 'beampubsub_sink_connected{instance="blip",topic="paid"}', values: 1 0 1 0 1}
    alert_rule_test:
      - {alertname: BeamPubSubSinkUnreachable, eval_time: 2m}
      - alertname: BeamPubSubSinkUnreachable
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad, topic: paid}
            exp_annotations:
              summary: bad cannot reach paid.
              runbook: docs/runbook.md#beampubsubsinkunreachable
      - {alertname: BeamPubSubSinkUnreachable, eval_time: 4m}

  - name: a sink blocks most of the time, or now and then
    interval: 1m
    input_series:
      - {series: 'beampubsub_sink_blocked_seconds_total{instance="bad",topic="paid"}', values: 0+50x25}
      - {series: 'beampubsub_sink_blocked_seconds_total{instance="bursty",topic="paid"}', values: 0+20x25}
    alert_rule_test:
      - {alertname: BeamPubSubSinkBlocked, eval_time: 14m}
      - alertname: BeamPubSubSinkBlocked
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, topic: paid}
            exp_annotations:
              summary: Publishing to paid holds the pipeline up most of the time.
              runbook: docs/runbook.md#beampubsubsinkblocked

  - name: a dead letter before the first scrape, and another later
    interval: 1m
    input_series:
      - {series: 'beampubsub_sink_messages_dead_lettered_total{instance="bad",topic="paid"}', values: 1x29 2x30}
      - {series: 'beampubsub_sink_messages_dead_lettered_total{instance="clean",topic="paid"}', values: 0x60}
    alert_rule_test:
      - alertname: BeamPubSubMessagesDeadLettered
        eval_time: 0m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, topic: paid}
            exp_annotations:
              summary: Messages for paid were dead-lettered.
              runbook: docs/runbook.md#beampubsubmessagesdeadlettered
      - {alertname: BeamPubSubMessagesDeadLettered, eval_time: 25m}
      - alertname: BeamPubSubMessagesDeadLettered
        eval_time: 31m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, topic: paid}
            exp_annotations:
              summary: Messages for paid were dead-lettered.
              runbook: docs/runbook.md#beampubsubmessagesdeadlettered
      - {alertname: BeamPubSubMessagesDeadLettered, eval_time: 50m}

  - name: a drop before the first scrape, and another later
    interval: 1m
    input_series:
      - {series: 'beampubsub_sink_messages_dropped_total{instance="bad",topic="paid"}', values: 1x29 2x30}
      - {series: 'beampubsub_sink_messages_dropped_total{instance="clean",topic="paid"}', values: 0x60}
    alert_rule_test:
      - alertname: BeamPubSubMessagesDropped
        eval_time: 0m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, topic: paid}
            exp_annotations:
              summary: Messages for paid were dropped.
              runbook: docs/runbook.md#beampubsubmessagesdropped
      - {alertname: BeamPubSubMessagesDropped, eval_time: 25m}
      - alertname: BeamPubSubMessagesDropped
        eval_time: 31m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, topic: paid}
            exp_annotations:
              summary: Messages for paid were dropped.
              runbook: docs/runbook.md#beampubsubmessagesdropped
      - {alertname: BeamPubSubMessagesDropped, eval_time: 50m}

  - name: an overrun of each owner, one before the first scrape; a new process is none
    interval: 1m
    input_series:
      - {series: 'beampubsub_publisher_shutdowns_abandoned_total{instance="bad"}', values: 1x49 0x10}
      - {series: 'beampubsub_dead_letter_publisher_shutdowns_abandoned_total{instance="bad"}', values: 0x29 1x19 0x10}
      - {series: 'beampubsub_subscriber_shutdowns_abandoned_total{instance="bad"}', values: 0x29 1x19 0x10}
      - {series: 'beampubsub_publisher_failures_unreported_total{instance="other-kind"}', values: 0+1x60}
    alert_rule_test:
      - alertname: BeamPubSubShutdownAbandoned
        eval_time: 0m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, owner: publisher}
            exp_annotations:
              summary: The close of a publisher on bad overran its budget.
              runbook: docs/runbook.md#beampubsubshutdownabandoned
      - {alertname: BeamPubSubShutdownAbandoned, eval_time: 25m}
      - alertname: BeamPubSubShutdownAbandoned
        eval_time: 31m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, owner: dead_letter_publisher}
            exp_annotations:
              summary: The close of a dead_letter_publisher on bad overran its budget.
              runbook: docs/runbook.md#beampubsubshutdownabandoned
          - exp_labels: {severity: warning, instance: bad, owner: subscriber}
            exp_annotations:
              summary: The close of a subscriber on bad overran its budget.
              runbook: docs/runbook.md#beampubsubshutdownabandoned
      - {alertname: BeamPubSubShutdownAbandoned, eval_time: 55m}

  - name: abandoned closes that never return, and one that does
    interval: 1m
    input_series:
      - {series: 'beampubsub_abandoned_shutdowns_running{instance="bad"}', values: 0 2x15}
      - {series: 'beampubsub_abandoned_shutdowns_running{instance="returned"}', values: 0 1 1 0x13}
    alert_rule_test:
      - {alertname: BeamPubSubAbandonedCloseStuck, eval_time: 10m}
      - alertname: BeamPubSubAbandonedCloseStuck
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations:
              summary: 2 abandoned closes on bad have not returned.
              runbook: docs/runbook.md#beampubsubabandonedclosestuck

  - name: an unreported failure of each owner, one before the first scrape; a new process is none
    interval: 1m
    input_series:
      - {series: 'beampubsub_publisher_failures_unreported_total{instance="bad"}', values: 1x49 0x10}
      - {series: 'beampubsub_dead_letter_publisher_failures_unreported_total{instance="bad"}', values: 0x29 1x19 0x10}
      - {series: 'beampubsub_subscriber_failures_unreported_total{instance="bad"}', values: 0x29 1x19 0x10}
      - {series: 'beampubsub_publisher_shutdowns_abandoned_total{instance="other-kind"}', values: 0+1x60}
    alert_rule_test:
      - alertname: BeamPubSubFailureUnreported
        eval_time: 0m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad, owner: publisher}
            exp_annotations:
              summary: A publisher on bad failed with nobody left to tell.
              runbook: docs/runbook.md#beampubsubfailureunreported
      - {alertname: BeamPubSubFailureUnreported, eval_time: 25m}
      - alertname: BeamPubSubFailureUnreported
        eval_time: 31m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad, owner: dead_letter_publisher}
            exp_annotations:
              summary: A dead_letter_publisher on bad failed with nobody left to tell.
              runbook: docs/runbook.md#beampubsubfailureunreported
          - exp_labels: {severity: critical, instance: bad, owner: subscriber}
            exp_annotations:
              summary: A subscriber on bad failed with nobody left to tell.
              runbook: docs/runbook.md#beampubsubfailureunreported
      - {alertname: BeamPubSubFailureUnreported, eval_time: 55m}

  - name: a dependency is down, and another is only flaky
    interval: 1m
    input_series:
      - {series: 'beampubsub_process_call_errors_total{instance="bad", function="main.price"}', values: 0+30x20}
      - {series: 'beampubsub_process_call_seconds_count{instance="bad", function="main.price"}', values: 0+30x20}
      - {series: 'beampubsub_process_call_errors_total{instance="flaky", function="main.price"}', values: 0+300x20}
      - {series: 'beampubsub_process_call_seconds_count{instance="flaky", function="main.price"}', values: 0+1000x20}
    alert_rule_test:
      - {alertname: BeamPubSubCallsFailing, eval_time: 2m}
      - alertname: BeamPubSubCallsFailing
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad, function: main.price}
            exp_annotations:
              summary: Nearly every call of main.price fails, so its messages are waiting.
              runbook: docs/runbook.md#beampubsubcallsfailing

  - name: a table never loads again, one misses some loads, and one is loaded daily
    interval: 1m
    input_series:
      - {series: 'beampubsub_lookup_load_failures_total{instance="bad", function="main.rates"}', values: 0+1x30}
      - {series: 'beampubsub_lookup_age_seconds{instance="bad", function="main.rates"}', values: 0+60x30}
      - {series: 'beampubsub_lookup_load_failures_total{instance="flaky", function="main.rates"}', values: 0+1x30}
      - {series: 'beampubsub_lookup_age_seconds{instance="flaky", function="main.rates"}', values: 45x30}
      - {series: 'beampubsub_lookup_load_failures_total{instance="daily", function="main.rates"}', values: 0x30}
      - {series: 'beampubsub_lookup_age_seconds{instance="daily", function="main.rates"}', values: 0+60x30}
    alert_rule_test:
      - {alertname: BeamPubSubLookupStale, eval_time: 10m}
      - alertname: BeamPubSubLookupStale
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, function: main.rates}
            exp_annotations:
              summary: The table of main.rates fails to load, and an old one is in use.
              runbook: docs/runbook.md#beampubsublookupstale

  - name: a file fails before the first scrape, one fails later, and one archive is healthy
    interval: 1m
    input_series:
      - {series: 'beampubsub_archive_files_failed_total{instance="early", dir="/orders"}', values: 1x60}
      - {series: 'beampubsub_archive_files_failed_total{instance="later", dir="/orders"}', values: 0x24 1x35}
      - {series: 'beampubsub_archive_files_failed_total{instance="healthy", dir="/orders"}', values: 0x60}
    alert_rule_test:
      - alertname: BeamPubSubArchiveFilesFailed
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, instance: early, dir: /orders}
            exp_annotations:
              summary: early could not write a file to /orders.
              runbook: docs/runbook.md#beampubsubarchivefilesfailed
      - alertname: BeamPubSubArchiveFilesFailed
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, instance: later, dir: /orders}
            exp_annotations:
              summary: later could not write a file to /orders.
              runbook: docs/runbook.md#beampubsubarchivefilesfailed
      - {alertname: BeamPubSubArchiveFilesFailed, eval_time: 50m}
