ordering: requisites

include:
  - saltern.apiserver
  - saltern.controller-manager
  - saltern.scheduler
  - saltern.kubectl
  - saltern.helm
