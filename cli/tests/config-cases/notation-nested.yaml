# One node's range lies inside another's.
# exit: 2
# shows: 10.233.3.0/24 of small overlaps 10.233.0.0/22 of big
nodes:
  small: {podCIDRs: /24#3}
  big: {podCIDRs: /22#0}
