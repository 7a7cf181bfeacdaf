# shellcheck shell=bash disable=SC2154 # lib.sh sets the shared variables.
# What the journeys of apps, policies and LoadBalancers share.

# Usage: fetch HOST [PORT [PATH]]. From outside the cluster.
fetch() { lab outside curl -sSf --max-time 2 "http://$(in_url "$1"):${2:-80}/${3:-}"; }

# Usage: balanced SERVICE [KUBECTL-OPTION...]. Prints its addresses, and fails while it has none.
balanced() { kubectl get service "$@" -o 'jsonpath={.status.loadBalancer.ingress[*].ip}' | grep .; }

# Usage: has_event KIND/NAME TEXT
has_event() { says "$2" kubectl events --for "$1"; }

# Usage: pod NAME NODE [LABELS [MORE-OF-THE-SPEC]]. It serves its name on 8080, and its client's address at /cgi-bin/who.
pod() {
  local script="mkdir /tmp/cgi-bin; echo $1 >/tmp/index.html; cd /tmp/cgi-bin"
  # shellcheck disable=SC2016 # The pod's shell expands it.
  script+='; printf "#!/bin/sh\necho; echo \$REMOTE_ADDR\n" >who; chmod +x who; exec httpd -f -p 8080 -h /tmp'
  kubectl apply -f - <<YAML
{apiVersion: v1, kind: Pod, metadata: {name: $1, labels: {app: $1${3:+, $3}}}, spec: {${4:+$4,}
  nodeSelector: {kubernetes.io/hostname: $2}, terminationGracePeriodSeconds: 1,
  containers: [{name: c, image: "$busybox", command: [sh, -c, '$script'], readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 1}}]}}
YAML
}

are_ready() { kubectl wait --for condition=Ready --timeout 90s "${@/#/pod/}"; }

# Usage: save NAME TEXT. Writes /root/image.tar.gz as `docker save` would: busybox, and a layer with /text.
save() (
  local folder=$scratch/image
  mkdir -p "$folder"/{base/bin,own}
  cd "$folder" || exit
  if [[ ! -e base.tar ]]; then
    on cp1 cat /usr/bin/busybox >base/bin/busybox
    chmod 755 base/bin/busybox
    for applet in sh httpd cat sleep ls stat; do ln -s busybox "base/bin/$applet"; done
    tar cf base.tar -C base bin
  fi
  echo "$2" >own/text
  tar cf own.tar -C own text
  sha256sum base.tar own.tar | jq -Rn --arg architecture "$(dpkg --print-architecture)" '{$architecture, os: "linux",
    config: {Env: ["PATH=/bin"]}, rootfs: {type: "layers", diff_ids: [inputs | "sha256:" + .[:64]]}}' >config.json
  jq -n --arg name "$1" '[{Config: "config.json", RepoTags: [$name], Layers: ["base.tar", "own.tar"]}]' >manifest.json
  tar cz base.tar own.tar config.json manifest.json | put cp1 /root/image.tar.gz
)

# Usage: has_image NODE NAME
has_image() { on "$1" ctr -n k8s.io images list "name==docker.io/library/$2" | grep -F pinned=pinned; }
