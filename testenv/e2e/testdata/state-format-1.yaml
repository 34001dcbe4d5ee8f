version: 1
memory: 4MiB
rules:
  - name: web
    match:
      protocol: [tcp]
      ports: [443, 8000-8100]
      source-ports: [1024-65535]
      sources: [10.0.0.0/8, '2001:db8::/32']
      except: [10.1.1.1]
      destinations: [192.0.2.1]
      interfaces: [tap0]
      new: true
    per: destination
    prefix: {ipv4: 24, ipv6: 56}
    rate: 100/15min
    burst: 400
  - name: default
    rate: 5/h
  - name: fragments
    match:
      protocol: [icmp, 47]
      fragments: true
    per: all
    rate: 1.5mbit/s
    burst: 64KiB
    dry-run: true
pools:
  - name: orders
    protocol: http
    backends:
      - 192.0.2.11:8080
      - localhost:8080
      - file: /etc/xdplimit/backends.txt
    health-check: {path: /healthz, every: 1h, timeout: 1s}
    on-open: drop
    max-connections: 100
    failure-statuses: [429, 500-599]
    drain: true
    dry-run: true
    breaker:
      consecutive-errors: 0
      failure-rate: 40%
      slow-call: 1s
      slow-rate: 70%
      window: 10s
      min-calls: 5
      timeout: 2s
      open-for: 10s
      max-open-for: 1m
      half-open-probes: 3
      ramp: [25%]
      ramp-step: 2s
      max-ejected: 100%
      min-healthy: 10%
