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
