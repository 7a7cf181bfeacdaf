#!/bin/bash
# Keys are rotated under traffic, certificates renew by themselves, and expired ones are recovered from.
# Arguments choose among the parts: kubeconfig, encryption, tokens, ca, minute. The last leaves the
# cluster renewing without a pause, which slows any part after it.
# shellcheck source=tests/journeys/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=tests/journeys/traffic.bash
source "$(dirname "$0")/traffic.bash"

control_planes=(cp1 cp2 cp3)
nodes=(cp1 cp2 cp3 w1)

saltern() { on cp1 saltern "$@"; }
certs() { saltern certs --out json | jq --exit-status --raw-output "$@"; }
has_passed() { ((EPOCHSECONDS > $1)); }
pod_runs() { kubectl get pods --all-namespaces -o 'jsonpath={..containerID}'; }

goes_unnoticed() {
  stop_traffic || {
    awk 'NR > 1 && $1 - last > 2 { printf "no answer from %d to %d\n", last, $1 } { last = $1 }' "$traffic/calls"
    kubectl get events --all-namespaces --sort-by lastTimestamp --no-headers \
      -o custom-columns=:lastTimestamp,:reason,:involvedObject.name | grep -E 'Ready|Leader|Starting' | tail -n 50
    return 1
  }
}

# Usage: every_api_answers STATUS CURL-OPTION... Asked from w1, with its present CA.
every_api_answers() {
  local node
  for node in "${control_planes[@]}"; do
    same "$1" "$(on w1 curl --silent --max-time 5 --output /dev/null --write-out '%{http_code}' \
      --cacert /etc/kubernetes/pki/ca.crt "${@:2}" "https://$(lab address "$node"):6443/api")" || return
  done
}

# Usage: dns_learns NAME. Only a CoreDNS that still has the API can know a new Service.
# After many restarts of the API servers, client-go pauses up to a minute before each of two steps.
dns_learns() {
  kubectl create service clusterip "$1" --tcp 80
  eventually 150 every_coredns_resolves "$1" || {
    kubectl --namespace kube-system logs -l k8s-app=kube-dns --timestamps --tail 20 | cut -c 1-330
    return 1
  }
}

every_coredns_resolves() {
  local servers server wanted
  wanted=$(service_addresses "$1")
  servers=$(kubectl --namespace kube-system get pods -l k8s-app=kube-dns -o 'jsonpath={.items[*].status.podIP}')
  for server in ${servers:?}; do
    says "$wanted" on w1 busybox nslookup -type=a "$1.default.svc.cluster.local." "$server" || return
  done
}

# Usage: keep_credentials NAME <KUBECONFIG. As /root/NAME.crt and .key on w1.
keep_credentials() {
  local config
  config=$(cat)
  sed -n 's/^ *client-certificate-data: //p' <<<"$config" | tr -d '"' | base64 --decode | on w1 tee "$1.crt" >/dev/null
  sed -n 's/^ *client-key-data: //p' <<<"$config" | tr -d '"' | base64 --decode | on w1 tee "$1.key" >/dev/null
}

# Usage: as_ada OPTIONS-OF-KUBECONFIG KUBECTL-ARGUMENT... On another machine than the master's.
as_ada() {
  # shellcheck disable=SC2086 # The options are words.
  saltern kubeconfig --user ada $1 | on cp2 tee ada.conf >/dev/null && on cp2 kubectl --kubeconfig ada.conf "${@:2}"
}

part_kubeconfig() {
  check "the list has the CAs and every agent's identity" certs '.certificates |
    (map(select(.node == null)) | length) == 5 and (map(select(.name == "identity")) | length) == 4'
  check "a kubeconfig names its user and all groups" says '[dev ops qa system:authenticated]' \
    as_ada '--groups dev,ops,qa --ttl 10m' auth whoami
  check "it points at the VIP" says "https://$(lab address vip):6443" on cp2 cat ada.conf
  check "it grants nothing by itself" refuses Forbidden as_ada '' get secrets
  check "it works through a name that the API's certificate lacks" says ada \
    as_ada '--server https://127.0.0.2:6443' auth whoami
  check "it is in the history" says 'kubeconfig for "ada"' saltern jobs
  check "a long life is refused" refuses 7d saltern kubeconfig --user ada --ttl 30d
}

keys_of_secrets() { etcdctl cp1 get --prefix /registry/secrets/ | grep -ao 'k8s:enc:secretbox:v1:key[0-9]*' | sort -u; }

many_secrets() {
  jq --null-input '{apiVersion: "v1", kind: "List", items: [range(40) | {apiVersion: "v1", kind: "Secret",
    metadata: {name: "secret-\(.)"}, immutable: true, stringData: {word: "horse"}}]}' | kubectl create -f -
}

cut_short_at_the_switch() {
  saltern certs rotate encryption-key &
  eventually 240 certs '.rotation.stage == "switch"'
  on cp1 systemctl kill --signal KILL saltern-master
  if wait $!; then return 1; fi
  eventually 30 certs '.rotation.stage == "switch"'
}

old_encryption_key_is_gone() {
  local node
  same k8s:enc:secretbox:v1:key2 "$(keys_of_secrets)"
  for node in "${control_planes[@]}"; do
    same key2 "$(on "$node" grep -ow 'key[0-9]' /etc/kubernetes/encryption.yaml)"
    same 40 "$(on "$node" kubectl --kubeconfig /etc/kubernetes/admin.conf --server https://127.0.0.1:6443 \
      get secrets -o yaml | grep -c "word: $(printf horse | base64)")"
  done
}

part_encryption() {
  must "there are Secrets" many_secrets
  check "a preview names the restarts" says kube-apiserver saltern certs rotate encryption-key --test
  check "and begins nothing" certs '.rotation == null'
  must "traffic flows" start_traffic
  must "a rotation of the encryption key is cut short" cut_short_at_the_switch
  check "no other may begin meanwhile" refuses "finish it first" saltern certs rotate ca
  must "a second run finishes it" saltern certs rotate encryption-key
  check "no client noticed" goes_unnoticed
  check "every API server reads every Secret with the new key alone" old_encryption_key_is_gone
}

token_secret() {
  kubectl create -f - <<<'{"apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/service-account-token",
    "metadata": {"name": "ci", "annotations": {"kubernetes.io/service-account.name": "default"}}}'
  kubectl wait --timeout 60s --for 'jsonpath={.data.token}' secret/ci
}

token_of_pod() { kubectl exec client -- cat /var/run/secrets/kubernetes.io/serviceaccount/token; }
token_of_secret() { kubectl get secret ci -o 'jsonpath={.data.token}' | base64 --decode; }
token_gets() { every_api_answers "$1" --header "Authorization: Bearer $2"; }

part_tokens() {
  local old pods
  must "a Secret holds a token" token_secret
  must "traffic flows" start_traffic
  old=$(token_of_pod) pods=$(pod_runs)
  check "a pod's token works" token_gets 200 "$old"
  check "the Secret holds the rotation up" refuses default/ci saltern certs rotate service-account-key
  must "the service account key is rotated" saltern certs rotate service-account-key --reissue-token-secrets --grace 2s
  check "no client noticed" goes_unnoticed
  check "the old token is refused" token_gets 401 "$old"
  check "the pod has one that works" token_gets 200 "$(token_of_pod)"
  check "so has the Secret" token_gets 200 "$(token_of_secret)"
  check "CoreDNS still has the API" dns_learns after-tokens
  check "no pod was restarted" same "$pods" "$(pod_runs)"
}

pods_are_given_the_new_ca() {
  same "$(on w1 cat /etc/kubernetes/pki/ca.crt)" "$(kubectl get configmap kube-root-ca.crt -o 'jsonpath={.data.ca\.crt}')"
}

aggregation_has_dropped_the_old_ca() {
  local trusted
  trusted=$(kubectl --namespace kube-system get configmap extension-apiserver-authentication \
    -o 'jsonpath={.data.client-ca-file}') &&
    holds "$(on w1 cat /etc/kubernetes/pki/ca.crt)" "$trusted" && [[ $trusted != *"$(on w1 cat old-ca.crt)"* ]]
}

csr_api_signs() {
  local request
  request=$(on w1 openssl req -new -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -keyout csr.key -subj /CN=eve | base64 -w0)
  kubectl create -f - <<<"{apiVersion: certificates.k8s.io/v1, kind: CertificateSigningRequest, metadata: {name: eve},
    spec: {request: '$request', signerName: kubernetes.io/kube-apiserver-client, usages: [client auth]}}"
  kubectl certificate approve eve
  kubectl wait --timeout 60s --for 'jsonpath={.status.certificate}' csr/eve
  kubectl get csr eve -o 'jsonpath={.status.certificate}' | base64 --decode | on w1 tee csr.crt
  every_api_answers 200 --cert csr.crt --key csr.key
}

part_ca() {
  local pods
  saltern kubeconfig --user ada 2>/dev/null | keep_credentials old
  on w1 cp /etc/kubernetes/pki/ca.crt old-ca.crt
  check "a certificate of the CA works" every_api_answers 200 --cert old.crt --key old.key
  must "traffic flows" start_traffic
  pods=$(pod_runs)
  must "the CA is rotated" saltern certs rotate ca
  check "no client noticed" goes_unnoticed
  check "the old CA's certificate is refused" every_api_answers 401 --cert old.crt --key old.key
  saltern kubeconfig --user ada 2>/dev/null | keep_credentials new
  check "a new one works" every_api_answers 200 --cert new.crt --key new.key
  check "also for a client that only knows the old CA" every_api_answers 200 --cert new.crt --key new.key --cacert old-ca.crt
  check "pods are given the new CA alone" eventually 60 pods_are_given_the_new_ca
  check "so are aggregated API servers" eventually 60 aggregation_has_dropped_the_old_ca
  check "the CSR API signs under it" csr_api_signs
  check "kubectl logs works" says "client is serving" kubectl logs client
  check "CoreDNS still has the API" dns_learns after-ca
  check "no pod was restarted" same "$pods" "$(pod_runs)"
  check "nothing is left to change" changes_nothing
}

shorten_lifetime() {
  on cp1 tee --append /etc/saltern/cluster.yaml <<<'certificates: {lifetime: 1m}'
  saltern apply
  saltern certs renew
}

last_short_expiry() { certs "[.certificates[].not_after | select(. < $((EPOCHSECONDS + 3600)))] | max"; }
# By the master's record, and on the nodes' disks.
none_is_out_of_date() {
  local node
  certs '.certificates | map(select(.status != "valid" and .status != "due")) | ., length == 0'
  for node in "${nodes[@]}"; do same '' "$(expired_on "$node")"; done
}

expired_on() {
  on "$1" find /etc/kubernetes/pki -name '*.crt' ! -exec openssl x509 -checkend 0 -noout -in {} ';' -print |
    sed '/^Certificate will/d'
}

server_runs() { for node in "${control_planes[@]}"; do unit_runs "$node" | grep -E 'etcd|apiserver'; done; }

all_nodes_report() {
  local node since=$EPOCHSECONDS
  for node in "${nodes[@]}"; do
    eventually 60 has_reported "$node" "$since"
  done
}

has_reported() {
  kubectl --namespace kube-node-lease get lease "$1" -o json |
    jq --exit-status --argjson since "$2" '.spec.renewTime | sub("\\.[0-9]*"; "") | fromdate > $since'
}

part_minute() {
  local runs expiry node
  must "traffic flows" start_traffic
  must "certificates are renewed to last a minute" shorten_lifetime
  runs=$(server_runs) expiry=$(last_short_expiry)
  eventually 90 has_passed "$expiry"
  check "once those have expired, all have been renewed" none_is_out_of_date
  check "every kubelet still reports" all_nodes_report
  check "neither etcd nor an API server was restarted" same "$runs" "$(server_runs)"
  check "no client noticed" goes_unnoticed

  for node in "${nodes[@]}"; do lab stop "$node"; done
  eventually 90 has_passed $((EPOCHSECONDS + 60))
  # A boot is not over until etcd has a quorum.
  for node in "${nodes[@]}"; do lab start "$node" & done
  must "the master starts after all have expired" eventually 30 says expired saltern certs
  must "one command recovers the cluster" saltern certs renew
  wait
  check "none is out of date" none_is_out_of_date
  check "every kubelet reports again" all_nodes_report
  check "kubectl logs works" eventually 60 says "client is serving" kubectl logs client
}

parts=("$@")
((${#parts[@]})) || parts=(kubeconfig encryption tokens ca minute)
for part in "${parts[@]}"; do
  declare -F "part_$part" >/dev/null || { echo "there is no part $part" >&2 && exit 2; }
done
up --control-planes 3 --workers 1
must "a pod starts" serve client w1
for part in "${parts[@]}"; do "part_$part"; done
