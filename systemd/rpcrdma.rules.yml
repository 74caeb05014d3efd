# Sample alerts for Prometheus. The metrics are described in docs/reference/metrics.md.
# RpcrdmaTargetDown expects the scrape job to be named rpcrdma.
groups:
  - name: rpcrdma-server
    rules:
      - alert: RpcrdmaTargetDown
        expr: up{job="rpcrdma"} == 0 or rpcrdma_server_responding == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} does not answer"
          description: Run `systemctl status rpcrdmad` and `rpcrdmactl status` there.

      - alert: RpcrdmaListenerDown
        expr: rpcrdma_server_listener_up == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} is not listening on {{ $labels.url }}"
          description: "`rpcrdmactl status` says what it is waiting for."

      - alert: RpcrdmaExportWaiting
        expr: rpcrdma_server_exports_waiting > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} is not serving all of its exports"
          description: "`rpcrdmactl exports` says which, and why."

      - alert: RpcrdmaServerSlow
        expr: |
          histogram_quantile(0.99, sum by (instance, operation, le) (
            rate(rpcrdma_server_operation_duration_seconds_bucket[5m]))) > 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "One {{ $labels.operation }} in 100 takes over a second on {{ $labels.instance }}"
          description: This time is spent in the server, so look at its disks.

      # A series appears with its first record, which increase() alone would miss.
      - alert: RpcrdmaServerLoggedError
        expr: |
          increase(rpcrdma_server_log_records_total{level="error"}[10m]) > 0
          or (rpcrdma_server_log_records_total{level="error"}
              unless rpcrdma_server_log_records_total offset 10m)
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} logged {{ $labels.event }}"
          description: Run `rpcrdmactl logs --level error` there.

  - name: rpcrdma-mounts
    rules:
      - alert: RpcrdmaMountDown
        expr: rpcrdma_mount_up == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.mountpoint }} on {{ $labels.instance }} is down"
          description: Run `rpcrdmactl status` there, and then `rpcrdmactl doctor` with the server's URL.

      - alert: RpcrdmaMountFlapping
        expr: increase(rpcrdma_mount_reconnects_total[15m]) > 5
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.mountpoint }} on {{ $labels.instance }} keeps reconnecting"
          description: "`rpcrdmactl logs {{ $labels.mountpoint }} --outages` gives the causes."

      - alert: RpcrdmaMountNotOnRdma
        expr: rpcrdma_mount_connections{transport!="rdma"} > 0
        for: 15m
        labels:
          severity: info
        annotations:
          summary: "{{ $labels.mountpoint }} on {{ $labels.instance }} uses {{ $labels.transport }}"
          description: If it should use RDMA, run `rpcrdmactl doctor` there.

      - alert: RpcrdmaMountWriteFailed
        expr: |
          increase(rpcrdma_mount_log_records_total{event="write_failed"}[10m]) > 0
          or (rpcrdma_mount_log_records_total{event="write_failed"}
              unless rpcrdma_mount_log_records_total offset 10m)
        labels:
          severity: critical
        annotations:
          summary: "The server refused data written to {{ $labels.mountpoint }} on {{ $labels.instance }}"
          description: "`rpcrdmactl logs {{ $labels.mountpoint }} --level error` gives the cause."
