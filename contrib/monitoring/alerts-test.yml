# For `promtool test rules`.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'outrigger_stage_seconds_count{instance="a", kind="winning", stage="total"}', values: 0 1 2 3 3 }
      - { series: 'outrigger_stage_seconds_bucket{instance="a", kind="winning", stage="total", le="5"}', values: 0 1 2 2 2 }
      - { series: 'outrigger_jobs_total{instance="a", kind="wpost", outcome="failed"}', values: 0 0 0 1 1 }
      - { series: 'outrigger_ready{instance="a"}', values: 1 0x7 }
      - { series: 'outrigger_device_throttled{instance="a", device="0", cause="heat"}', values: 0 0 1 1 }
      - { series: 'outrigger_device_throttled{instance="a", device="0", cause="power_limit"}', values: 1 1 1 1 }
      - { series: 'outrigger_device_pcie_lanes{instance="a", device="0", link="now"}', values: 4x20 }
      - { series: 'outrigger_device_pcie_lanes{instance="a", device="0", link="best"}', values: 16x20 }
      - { series: 'outrigger_circuit_bytes{instance="a", device="0", circuit="porep-32g", place="ram"}', values: 9x20 }
    alert_rule_test:
      - eval_time: 3m
        alertname: OutriggerDeviceThrottled
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, device: "0", cause: heat }
            exp_annotations: { summary: Device 0 of a is slowed by heat. Check its cooling and its power supply. }
      - eval_time: 16m
        alertname: OutriggerNarrowLink
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, device: "0" }
            exp_annotations: { summary: Device 0 of a streams over only 4 PCIe lanes. Check its slot and riser. }
      - { eval_time: 5m, alertname: OutriggerNotReady, exp_alerts: [] }
      - eval_time: 7m
        alertname: OutriggerNotReady
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations: { summary: a cannot prove all that it should. outrigger ready says why. }
      - { eval_time: 2m, alertname: OutriggerWinningPoStSlow, exp_alerts: [] }
      - { eval_time: 2m, alertname: OutriggerPoStFailed, exp_alerts: [] }
      - eval_time: 4m
        alertname: OutriggerWinningPoStSlow
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, kind: winning, stage: total }
            exp_annotations: { summary: A WinningPoSt took over 5 seconds on a. Run outrigger trace. }
      - eval_time: 4m
        alertname: OutriggerPoStFailed
        exp_alerts:
          - exp_labels: { severity: critical, instance: a, kind: wpost, outcome: failed }
            exp_annotations: { summary: A wpost job failed on a. The log has the cause. }
