# Each slip is named.
# exit: 2
# shows: /24#0x3
# shows: /129#1
# shows: /24#
# shows: IPv6
# shows: outside the pod range
nodes:
  a: {podCIDRs: /24#0x3}
  b: {podCIDRs: /129#1}
  c: {podCIDRs: /24#}
  d: {podCIDRs: /64#1}
  e: {podCIDRs: 10.1.0.0/24}
