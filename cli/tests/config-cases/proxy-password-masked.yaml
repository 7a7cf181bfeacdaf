# A bare host and port is an HTTP proxy.
# exit: 0
# shows: http://me:<secret>@proxy.example:3128
# hides: hush
proxies:
  https: me:hush@proxy.example:3128
