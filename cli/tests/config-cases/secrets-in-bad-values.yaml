# An error never quotes a password.
# exit: 2
# shows: proxies.http
# shows: proxies.https
# shows: api.dns.secret
# hides: hush
proxies:
  http: http://me:hush#1@proxy.example:3128
  https: ftp://me:hush@proxy.example
  noProxy: http://me:hush@proxy.example
api:
  name: api.demo.example
  dns: {server: 192.0.2.53, zone: demo.example, keyName: k, secret: hush!}
kubernetes:
  apiServer: {extraArgs: {--client-secret=hush}}
