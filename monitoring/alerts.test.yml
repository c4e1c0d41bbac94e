# Run with: promtool test rules monitoring/alerts.test.yml
rule_files: [alerts.yml]
tests:
  - name: a backlog is old messages despite consumers
    interval: 1m
    input_series:
      - { series: 'leveret_queue_head_message_age_seconds{vhost="/", queue="slow"}', values: 0+60x30 }
      - { series: 'rabbitmq_queue_consumers{vhost="/", queue="slow"}', values: 2x30 }
      - { series: 'leveret_queue_head_message_age_seconds{vhost="/", queue="brisk"}', values: 5x30 }
      - { series: 'rabbitmq_queue_consumers{vhost="/", queue="brisk"}', values: 2x30 }
      - { series: 'leveret_queue_head_message_age_seconds{vhost="/", queue="idle"}', values: 0+60x30 }
      - { series: 'rabbitmq_queue_consumers{vhost="/", queue="idle"}', values: 0x30 }
    alert_rule_test:
      - { alertname: LeveretBacklog, eval_time: 15m, exp_alerts: [] }
      - alertname: LeveretBacklog
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, vhost: /, queue: slow }
            exp_annotations:
              summary: The consumers of slow in / are 20m 0s behind.

  - name: no consumer spares dead-letter queues and queues that only delay
    interval: 1m
    input_series:
      - { series: 'rabbitmq_queue_messages_ready{vhost="/", queue="jobs"}', values: 7x30 }
      - { series: 'rabbitmq_queue_consumers{vhost="/", queue="jobs"}', values: 0x30 }
      - { series: 'leveret_queue_head_message_age_seconds{vhost="/", queue="jobs"}', values: 0+60x30 }
      - { series: 'rabbitmq_queue_messages_ready{vhost="/", queue="jobs.DLQ"}', values: 7x30 }
      - { series: 'rabbitmq_queue_consumers{vhost="/", queue="jobs.DLQ"}', values: 0x30 }
      - { series: 'leveret_queue_head_message_age_seconds{vhost="/", queue="jobs.DLQ"}', values: 0+60x30 }
      - { series: 'rabbitmq_queue_messages_ready{vhost="/", queue="retry"}', values: 7x30 }
      - { series: 'rabbitmq_queue_consumers{vhost="/", queue="retry"}', values: 0x30 }
      - { series: 'leveret_queue_head_message_age_seconds{vhost="/", queue="retry"}', values: 30x30 }
    alert_rule_test:
      - { alertname: LeveretNoConsumer, eval_time: 9m, exp_alerts: [] }
      - alertname: LeveretNoConsumer
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, vhost: /, queue: jobs }
            exp_annotations:
              summary: jobs in / has 7 messages and no consumer.

  - name: dead letters count while they grow
    interval: 1m
    input_series:
      - { series: 'rabbitmq_queue_messages{vhost="/", queue="jobs.dead"}', values: 0+2x10 20x30 }
      - { series: 'rabbitmq_queue_messages{vhost="/", queue="old.dead"}', values: 9x40 }
      - { series: 'rabbitmq_queue_messages{vhost="/", queue="jobs"}', values: 0+2x40 }
    alert_rule_test:
      - alertname: LeveretDeadLettersGrowing
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, vhost: /, queue: jobs.dead }
            exp_annotations:
              summary: jobs.dead in / has gained 20 dead letters in 15 minutes.
      - { alertname: LeveretDeadLettersGrowing, eval_time: 30m, exp_alerts: [] }

  - name: a loop is more requeues than acks
    interval: 1m
    input_series:
      - { series: 'leveret_queue_messages_requeued_total{vhost="/", queue="stuck"}', values: 0+6000x20 }
      - { series: 'rabbitmq_queue_messages_acked_total{vhost="/", queue="stuck"}', values: 5x20 }
      - { series: 'leveret_queue_messages_requeued_total{vhost="/", queue="busy"}', values: 0+6000x20 }
      - { series: 'rabbitmq_queue_messages_acked_total{vhost="/", queue="busy"}', values: 0+600000x20 }
      - { series: 'leveret_queue_messages_requeued_total{vhost="/", queue="quiet"}', values: 0+1x20 }
      - { series: 'rabbitmq_queue_messages_acked_total{vhost="/", queue="quiet"}', values: 0x20 }
    alert_rule_test:
      - alertname: LeveretRequeueLoop
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, vhost: /, queue: stuck }
            exp_annotations:
              summary: The consumers of stuck in / requeue more than they acknowledge.

  - name: parked messages are reported for each object and not for the total
    interval: 1m
    input_series:
      - { series: 'leveret_queue_messages_parked{vhost="/", queue="jobs"}', values: 0 0 3x5 }
      - { series: 'leveret_queue_messages_parked', values: 0 0 3x5 }
      - { series: 'leveret_exchange_messages_parked{vhost="/", exchange="later"}', values: 0 0 4x5 }
    alert_rule_test:
      - { alertname: LeveretQueueParkedMessages, eval_time: 1m, exp_alerts: [] }
      - alertname: LeveretQueueParkedMessages
        eval_time: 4m
        exp_alerts:
          - exp_labels: { severity: warning, vhost: /, queue: jobs }
            exp_annotations:
              summary: jobs in / has parked 3 messages.
      - alertname: LeveretExchangeParkedMessages
        eval_time: 4m
        exp_alerts:
          - exp_labels: { severity: warning, vhost: /, exchange: later }
            exp_annotations:
              summary: No queue took 4 delayed messages of later in /.

  - name: a disk warns before it blocks
    interval: 1m
    input_series:
      - { series: 'rabbitmq_disk_space_available_bytes{instance="filling"}', values: 10000-30x60 }
      - { series: 'rabbitmq_disk_space_available_limit_bytes{instance="filling"}', values: 1000x60 }
      - { series: 'rabbitmq_disk_space_available_bytes{instance="steady"}', values: 2000x60 }
      - { series: 'rabbitmq_disk_space_available_limit_bytes{instance="steady"}', values: 1000x60 }
    alert_rule_test:
      - alertname: LeveretDiskFilling
        eval_time: 60m
        exp_alerts:
          - exp_labels: { severity: warning, instance: filling }
            exp_annotations:
              summary: At this rate, filling will block publishers for lack of disk space within 6 hours.

  - name: alarms fire at once
    interval: 1m
    input_series:
      - { series: 'rabbitmq_alarms_free_disk_space_watermark{instance="a"}', values: 0 1 0 }
      - { series: 'rabbitmq_alarms_memory_used_watermark{instance="a"}', values: 0 0 1 }
    alert_rule_test:
      - alertname: LeveretDiskAlarm
        eval_time: 1m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations:
              summary: a is low on disk space, and blocks publishers.
      - { alertname: LeveretDiskAlarm, eval_time: 2m, exp_alerts: [] }
      - { alertname: LeveretMemoryAlarm, eval_time: 1m, exp_alerts: [] }
      - alertname: LeveretMemoryAlarm
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations:
              summary: a is low on memory, and blocks publishers.

  - name: an archive may fail briefly, but not stay behind or lose an object
    interval: 1m
    input_series:
      - { series: 'leveret_archive_failing{instance="a"}', values: 0 1 0 1 1 1 1 }
      - { series: 'leveret_archive_pending_age_seconds{instance="a"}', values: 0+60x20 }
      - { series: 'leveret_archive_damaged_objects_total{instance="a"}', values: 0 0 0 1 1 }
    alert_rule_test:
      - { alertname: LeveretArchiveFailing, eval_time: 4m, exp_alerts: [] }
      - alertname: LeveretArchiveFailing
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: a cannot use its archive, so history waits on its disk.
      - { alertname: LeveretArchiveBehind, eval_time: 10m, exp_alerts: [] }
      - alertname: LeveretArchiveBehind
        eval_time: 11m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: The archive of a is 11m 0s behind.
      - { alertname: LeveretArchiveDamaged, eval_time: 2m, exp_alerts: [] }
      - alertname: LeveretArchiveDamaged
        eval_time: 4m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations:
              summary: a has found a damaged object in its archive, and has logged its name.

  - name: a group is reported while it misses messages
    interval: 1m
    input_series:
      - { series: 'leveret_stream_group_missed_total{vhost="/", queue="log", group="slow"}', values: 0+9x30 }
      - { series: 'leveret_stream_group_missed_total{vhost="/", queue="log", group="once"}', values: 9x30 }
    alert_rule_test:
      - alertname: LeveretGroupMissedMessages
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, vhost: /, queue: log, group: slow }
            exp_annotations:
              summary: Retention of log in / has overtaken the group slow.

  - name: a node that is down is reported once, and a restart not at all
    interval: 1m
    input_series:
      - { series: 'leveret_cluster_member_up{instance="a", member="c"}', values: 1 0x9 }
      - { series: 'leveret_cluster_member_up{instance="b", member="c"}', values: 1 0x9 }
      - { series: 'leveret_cluster_member_up{instance="a", member="b"}', values: 1 1 0 0 1x6 }
    alert_rule_test:
      - { alertname: LeveretNodeDown, eval_time: 2m, exp_alerts: [] }
      - alertname: LeveretNodeDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: warning, member: c }
            exp_annotations:
              summary: c is down, or out of the reach of another node.

  - name: an election is no loss of a leader
    interval: 1m
    input_series:
      - { series: 'leveret_cluster_group_has_leader{instance="a", group="1"}', values: 1 0x9 }
      - { series: 'leveret_cluster_group_has_leader{instance="a", group="2"}', values: 1 0x9 }
      - { series: 'leveret_cluster_group_has_leader{instance="b", group="1"}', values: 1 1 0 1x7 }
    alert_rule_test:
      - alertname: LeveretGroupWithoutLeader
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations:
              summary: a reaches no leader of 2 groups, so their queues cannot be used through it.

  - name: a replica lags only while it runs
    interval: 1m
    input_series:
      - { series: 'leveret_cluster_replica_lag_entries{instance="a", group="1", member="slow"}', values: 5000x20 }
      - { series: 'leveret_cluster_replica_lag_entries{instance="a", group="1", member="down"}', values: 5000x20 }
      - { series: 'leveret_cluster_replica_lag_entries{instance="a", group="1", member="close"}', values: 20x20 }
      - { series: 'leveret_cluster_member_up{instance="a", member="slow"}', values: 1x20 }
      - { series: 'leveret_cluster_member_up{instance="a", member="down"}', values: 0x20 }
      - { series: 'leveret_cluster_member_up{instance="a", member="close"}', values: 1x20 }
    alert_rule_test:
      - { alertname: LeveretReplicaLagging, eval_time: 9m, exp_alerts: [] }
      - alertname: LeveretReplicaLagging
        eval_time: 11m
        exp_alerts:
          - exp_labels: { severity: warning, member: slow }
            exp_annotations:
              summary: slow is 5000 log entries behind a leader.
