# containerd refuses mirrors beside a config_path.
# run: render w1 --config {}
# exit: 0
# shows: https://mirror.example
# hides: /etc/containerd/certs.d
nodes:
  w1:
    containerd:
      config:
        plugins:
          io.containerd.grpc.v1.cri:
            registry: {mirrors: {docker.io: {endpoint: ["https://mirror.example"]}}}
