base:
  w1:
    - run
    - sites
