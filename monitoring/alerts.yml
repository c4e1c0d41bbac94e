# Alert rules for Prometheus. The rules about queues need a scrape of /metrics/per-object.
groups:
  - name: leveret
    rules:
      - alert: LeveretBacklog
        expr: leveret_queue_head_message_age_seconds > 600 and rabbitmq_queue_consumers{queue!=""} > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The consumers of {{ $labels.queue }} in {{ $labels.vhost }} are {{ $value | humanizeDuration }} behind."

      # A dead-letter queue normally has no consumer. Change the pattern here and below to fit your names.
      - alert: LeveretNoConsumer
        expr: >
          rabbitmq_queue_messages_ready{queue!="", queue!~"(?i).*(dlq|dlx|dead|error|skipped).*"} > 0
          and rabbitmq_queue_consumers == 0
          and leveret_queue_head_message_age_seconds > 300
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.queue }} in {{ $labels.vhost }} has {{ $value }} messages and no consumer."

      - alert: LeveretDeadLettersGrowing
        expr: >
          rabbitmq_queue_messages{queue=~"(?i).*(dlq|dlx|dead|error|skipped).*"}
          - min_over_time(rabbitmq_queue_messages[15m]) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.queue }} in {{ $labels.vhost }} has gained {{ $value }} dead letters in 15 minutes."

      - alert: LeveretRequeueLoop
        expr: >
          rate(leveret_queue_messages_requeued_total[5m]) > 1
          and rate(leveret_queue_messages_requeued_total[5m]) > rate(rabbitmq_queue_messages_acked_total[5m])
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The consumers of {{ $labels.queue }} in {{ $labels.vhost }} requeue more than they acknowledge."

      - alert: LeveretQueueParkedMessages
        expr: leveret_queue_messages_parked{queue!=""} > 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.queue }} in {{ $labels.vhost }} has parked {{ $value }} messages."

      - alert: LeveretExchangeParkedMessages
        expr: leveret_exchange_messages_parked{exchange!=""} > 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "No queue took {{ $value }} delayed messages of {{ $labels.exchange }} in {{ $labels.vhost }}."

      - alert: LeveretGroupMissedMessages
        expr: increase(leveret_stream_group_missed_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "Retention of {{ $labels.queue }} in {{ $labels.vhost }} has overtaken the group {{ $labels.group }}."

      - alert: LeveretDiskFilling
        expr: predict_linear(rabbitmq_disk_space_available_bytes[1h], 6 * 3600) < rabbitmq_disk_space_available_limit_bytes
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "At this rate, {{ $labels.instance }} will block publishers for lack of disk space within 6 hours."

      - alert: LeveretDiskAlarm
        expr: rabbitmq_alarms_free_disk_space_watermark == 1
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} is low on disk space, and blocks publishers."

      - alert: LeveretMemoryAlarm
        expr: rabbitmq_alarms_memory_used_watermark == 1
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} is low on memory, and blocks publishers."

      - alert: LeveretArchiveFailing
        expr: leveret_archive_failing == 1
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot use its archive, so history waits on its disk."

      # Raise this if archive.upload_interval is above a few minutes.
      - alert: LeveretArchiveBehind
        expr: leveret_archive_pending_age_seconds > 600
        labels: { severity: warning }
        annotations:
          summary: "The archive of {{ $labels.instance }} is {{ $value | humanizeDuration }} behind."

      - alert: LeveretArchiveDamaged
        expr: increase(leveret_archive_damaged_objects_total[1h]) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has found a damaged object in its archive, and has logged its name."

      - alert: LeveretNodeDown
        expr: min by (job, member) (leveret_cluster_member_up) == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.member }} is down, or out of the reach of another node."

      - alert: LeveretGroupWithoutLeader
        expr: count without (group) (leveret_cluster_group_has_leader == 0)
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} reaches no leader of {{ $value }} groups, so their queues cannot be used through it."

      - alert: LeveretReplicaLagging
        expr: >
          max by (job, member) (leveret_cluster_replica_lag_entries) > 1000
          and min by (job, member) (leveret_cluster_member_up) == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.member }} is {{ $value }} log entries behind a leader."
