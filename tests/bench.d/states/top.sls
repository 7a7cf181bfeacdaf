base:
  w1:
    - sites
