# It is text, and masked, like any other.
# run: pillar w1 --config {} --out json
# exit: 0
# shows: "password": "<secret>"
# shows: "ExampleToken": true
# hides: 123456789
nodes:
  w1:
    kubelet: {config: {featureGates: {ExampleToken: true}}}
    containerd:
      config:
        plugins:
          io.containerd.grpc.v1.cri:
            registry: {configs: {registry.example: {auth: {username: ada, password: 123456789}}}}
