base:
  w1: [notice, system]
