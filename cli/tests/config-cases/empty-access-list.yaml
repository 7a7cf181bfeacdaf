# An empty list closes the port; an absent one leaves it open.
# exit: 0
# shows: ssh: []
# hides:   api:
access:
  api:
  ssh: []
