ordering: requisites

include:
  - saltern.self.master
