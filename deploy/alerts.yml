# Prometheus's rules for a site that it scrapes as the job "barnraise". See docs/monitoring.md.

groups:
  - name: barnraise
    rules:
      - alert: BarnraiseDown
        expr: up{job="barnraise"} == 0 or absent(up{job="barnraise"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The site does not answer. The proxy, every web process or the database is down.

      - alert: BarnraiseNotReady
        expr: barnraise_check_up{check!="runs"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The check {{ $labels.check }} fails. A web process's log has the cause.

      - alert: BarnraiseBeatSilent
        expr: barnraise_beat_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Beat is silent, so rounds do not close on time and lost jobs stay lost.

      - alert: BarnraiseQueueSilent
        expr: barnraise_queue_up == 0 and ignoring (queue) barnraise_beat_up == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No worker takes the messages of the queue {{ $labels.queue }}.

      - alert: BarnraiseJobsWaiting
        expr: barnraise_job_wait_seconds > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A job on {{ $labels.queue }} has waited {{ $value | humanizeDuration }} for a worker.

      - alert: BarnraiseJobsFailing
        expr: barnraise_jobs_failing > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Jobs on {{ $labels.queue }} keep failing. That worker's log has the cause.

      # A run that merely lacks volunteers is its scientist's concern.
      - alert: BarnraiseRunStuck
        expr: barnraise_runs_stuck{cause!="no_devices"} > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A run is stuck ({{ $labels.cause }}). /operator/health/ names it.

      - alert: BarnraiseErrors
        expr: |
          sum by (instance) (rate(barnraise_requests_total{status=~"5.."}[5m]))
            / sum by (instance) (rate(barnraise_requests_total[5m])) > 0.02
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests fail."

      - alert: BarnraiseSlow
        expr: |
          histogram_quantile(0.99, sum by (instance, le) (
            rate(barnraise_request_seconds_bucket{route=~"/api/v1/(work/|leases/.*/update/)"}[5m]))) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Devices wait {{ $value | humanizeDuration }} for leases and receipts.

      - alert: BarnraiseStorageNearCap
        expr: barnraise_storage_bytes / barnraise_storage_cap_bytes > 0.8
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Blobs take {{ $value | humanizePercentage }} of the site's cap.

      - alert: BarnraiseTrafficNearCap
        expr: barnraise_traffic_bytes / barnraise_traffic_cap_bytes > 0.8
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: This month's traffic to {{ $labels.to }} is at {{ $value | humanizePercentage }} of its cap.

      - alert: BarnraiseRunCapped
        expr: barnraise_runs_capped > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A cap on storage or traffic holds a run. /operator/health/ names it.

      - alert: BarnraiseDiskLow
        expr: barnraise_disk_free_bytes / barnraise_disk_bytes < 0.1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Only {{ $value | humanizePercentage }} of the disk is free.
