# Prometheus's alert rules for Outrigger. They expect the scrape job to be named "outrigger".
groups:
  - name: outrigger
    rules:
      - alert: OutriggerDown
        expr: up{job="outrigger"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer. Read journalctl -u outrigger."
      # A daemon that starts is not ready until its preloads have read their files, which takes minutes on a slow disk.
      - alert: OutriggerNotReady
        expr: outrigger_ready == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot prove all that it should. outrigger ready says why."
      - alert: OutriggerCircuitNotReady
        expr: outrigger_circuit_ready == 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot prove {{ $labels.circuit }}. outrigger status says why."
      - alert: OutriggerPoStFailed
        expr: increase(outrigger_jobs_total{kind=~"wpost|winning", outcome="failed"}[10m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "A {{ $labels.kind }} job failed on {{ $labels.instance }}. The log has the cause."
      - alert: OutriggerWindowPoStLate
        expr: outrigger_oldest_job_seconds{kind="wpost"} > 300
        labels: { severity: critical }
        annotations:
          summary: "A WindowPoSt is over 5 minutes old on {{ $labels.instance }}. The status page shows where it waits."
      - alert: OutriggerWinningPoStSlow
        expr: >-
          increase(outrigger_stage_seconds_count{kind="winning", stage="total"}[10m])
          > ignoring (le) increase(outrigger_stage_seconds_bucket{kind="winning", stage="total", le=~"5(\\.0)?"}[10m])
        labels: { severity: warning }
        annotations:
          summary: "A WinningPoSt took over 5 seconds on {{ $labels.instance }}. Run outrigger trace."
      - alert: OutriggerWinningPoStOnCPU
        expr: increase(outrigger_cpu_backups_won_total[1h]) > 0
        labels: { severity: warning }
        annotations:
          summary: "The CPU made a WinningPoSt before any card on {{ $labels.instance }}. The log has the reason."
      - alert: OutriggerDeviceBenched
        expr: outrigger_device_benched == 1
        labels: { severity: critical }
        annotations:
          summary: "Device {{ $labels.device }} of {{ $labels.instance }} keeps failing. Run outrigger doctor."
      - alert: OutriggerDeviceFaults
        expr: increase(outrigger_device_faults_total[1h]) > 0
        labels: { severity: warning }
        annotations:
          summary: "Device {{ $labels.device }} of {{ $labels.instance }} had a fault ({{ $labels.fault }}). Look in dmesg."
      - alert: OutriggerDeviceThrottled
        expr: avg_over_time(outrigger_device_throttled{cause=~"heat|hardware"}[15m]) > 0.1
        labels: { severity: warning }
        annotations:
          summary: "Device {{ $labels.device }} of {{ $labels.instance }} is slowed by {{ $labels.cause }}. Check its cooling and its power supply."
      # A narrow link costs nothing while the card holds all its parameters.
      - alert: OutriggerNarrowLink
        expr: >-
          outrigger_device_pcie_lanes{link="now"} < ignoring (link) outrigger_device_pcie_lanes{link="best"}
          and on (instance, device) outrigger_circuit_bytes{place!="card"} > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Device {{ $labels.device }} of {{ $labels.instance }} streams over only {{ $value }} PCIe lanes. Check its slot and riser."
      - alert: OutriggerDamagedParameters
        expr: outrigger_damaged_parameter_files > 0
        labels: { severity: critical }
        annotations:
          summary: "A parameter file on {{ $labels.instance }} is damaged. outrigger status names it."
      - alert: OutriggerFileStalled
        expr: outrigger_file_stalled == 1
        labels: { severity: critical }
        annotations:
          summary: "A read of {{ $labels.file }} hangs on {{ $labels.instance }}, and {{ $labels.circuit }} waits for it."
      - alert: OutriggerFileReadsFail
        expr: increase(outrigger_file_failed_reads_total[1h]) > 0
        labels: { severity: warning }
        annotations:
          summary: "Reads of {{ $labels.file }} fail on {{ $labels.instance }}. outrigger status has the error."
      - alert: OutriggerTestParameters
        expr: outrigger_test_params_allowed == 1
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} allows test parameters, whose proofs no network accepts."
      - alert: OutriggerSealingFails
        expr: increase(outrigger_jobs_total{kind=~"porep|snap", outcome="failed"}[30m]) > 2
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.kind }} jobs keep failing on {{ $labels.instance }}. The log has the causes."
      - alert: OutriggerSealingLate
        expr: outrigger_oldest_job_seconds{kind=~"porep|snap"} > 1200
        labels: { severity: warning }
        annotations:
          summary: "A {{ $labels.kind }} job is over 20 minutes old on {{ $labels.instance }}. Curio gives up at 30."
      - alert: OutriggerReadsFromDisk
        expr: outrigger_circuit_bytes{place="file"} > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.circuit }} fits neither VRAM nor RAM on {{ $labels.instance }}. Run outrigger doctor."
      - alert: OutriggerRefusesCallers
        expr: increase(outrigger_refusals_total[15m]) > 10
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} turns callers away ({{ $labels.reason }}). The log names them."
