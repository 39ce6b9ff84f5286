# Prometheus rules for ctxwire's metrics. Name this file under rule_files.
groups:
  - name: ctxwire
    rules:
      # "refused" is a caller's own mistake at the gateway, so it is on neither side.
      - alert: CtxwireInjectionFailures
        expr: |
          sum by (job) (rate(ctxwire_context_injections_total{outcome=~"missing|invalid|error"}[5m]))
            / sum by (job) (rate(ctxwire_context_injections_total{outcome!="refused"}[5m])) > 0.001
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests of {{ $labels.job }} get no context"
          description: >-
            See the outcome label. missing: a caller does not propagate. invalid: keys, clocks or audiences differ,
            or tokens expire in a queue. error: the gateway's store or login provider fails.

      - alert: CtxwireRedisDown
        expr: min by (job) (ctxwire_redis_up) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Redis does not answer {{ $labels.job }}"
          description: Run ctxwire doctor. Until it answers, the archive's lag and the queue's backlog are unknown.

      - alert: CtxwireArchiveLag
        expr: max by (job) (ctxwire_archive_lag_seconds) > 60
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "A write has waited {{ $value | humanizeDuration }} for the archive"
          description: Redis alone holds it, and cannot free its memory. Check the database, and that an archiver runs.

      - alert: CtxwireQueueBacklog
        expr: max by (job) (ctxwire_queue_backlog) > 1000
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} tool results wait to be recorded"
          description: Start another ctxwire worker.

      - alert: CtxwireDeadLetters
        expr: max by (job) (ctxwire_queue_dead_letters) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} tool results could not be recorded"
          description: ctxwire dead-letters says why, and retries or discards them.

      - alert: CtxwireBusyTurns
        expr: |
          sum by (job) (rate(ctxwire_turns_total{outcome="busy"}[10m]))
            / sum by (job) (rate(ctxwire_turns_total[10m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of turns find their conversation busy"
          description: Clients send again before they have an answer. Let the turn wait, or take it over.

      - alert: CtxwireBudgetTooSmall
        expr: |
          sum by (job) (rate(ctxwire_prompts_total{outcome="too_small"}[10m]))
            / sum by (job) (rate(ctxwire_prompts_total[10m])) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of prompts cannot fit their budget"
          description: The system prompt, the tools and the newest turn need more. Raise the budget or shorten them.

      - alert: CtxwireSlowCompression
        expr: |
          histogram_quantile(0.95, sum by (job, le) (rate(ctxwire_compression_duration_seconds_bucket[10m]))) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "One compression in twenty takes over {{ $value | humanizeDuration }}"
          description: A tool returns very large results, or a compressor of your own is slow.
