sites:
  domain: example.org
  upstreams: [192.0.2.101, 192.0.2.102, 192.0.2.103]
  limits: {connections: 512, timeout: 30, body: 8m}
