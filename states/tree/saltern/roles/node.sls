# Every node is a Kubernetes Node. What sets a worker apart is that it is not tainted.
ordering: requisites

include:
  - saltern.host
  - saltern.program
  - saltern.sudo
  - saltern.self.agent
  - saltern.network
  - saltern.network.proxy
  - saltern.runtime
  - saltern.runtime.crictl
  - saltern.runtime.registries
  - saltern.kubelet
  - saltern.kube-proxy
  - saltern.addons
