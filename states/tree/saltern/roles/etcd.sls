ordering: requisites

include:
  - saltern.etcd
