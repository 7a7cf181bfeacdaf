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
