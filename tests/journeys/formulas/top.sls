base:
  w1: [notice, seed, system]
