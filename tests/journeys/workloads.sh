#!/bin/bash
# What saltern did not make is safe from it: objects from pruning, and pods from a drain.
# Usage: workloads.sh [SECTION...], of: pruning flags drains
# shellcheck source=tests/journeys/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=tests/journeys/cluster.bash
source "$(dirname "$0")/cluster.bash"

# Usage: declares [OBJECT...]. Makes these the operator's cluster-wide plan, each in a state of its own.
declares() {
  local object count=0
  on cp1 mkdir -p /etc/saltern/states
  put cp1 /etc/saltern/states/top.sls <<<'cluster: [objects]'
  for object; do
    printf 'object %d:\n  kubernetes.applied:\n    - dataset: %s\n' $((++count)) "$object"
  done | put cp1 /etc/saltern/states/objects.sls
}

config_map() { echo "{apiVersion: v1, kind: ConfigMap, metadata: {name: $1${2:+, $2}}, data: {from: saltern}}"; }

only_its_own_are_deleted() {
  kubectl create secret generic precious --from-literal word=halite
  kubectl create configmap untouched
  declares "$(config_map ours)" "$(config_map replaced)" "$(config_map untouched 'labels: {a: "b c!"}')" \
    '{apiVersion: v1, kind: Secret, metadata: {name: precious, annotations: {team: a}}}'
  refuses "b c!" saltern highstate cp1
  prints a kubectl get secret precious -o 'jsonpath={.metadata.annotations.team}'
  kubectl delete configmap replaced
  kubectl create configmap replaced --from-literal from=hand
  declares
  says "did not create it" saltern highstate cp1 --test
  kubectl get configmap ours
  saltern highstate cp1
  refuses NotFound kubectl get configmap ours
  kubectl get configmap replaced untouched
  prints aGFsaXRl kubectl get secret precious -o 'jsonpath={.data.word}{.metadata.annotations.team}'
}

# Usage: widgets SERVED-VERSION. The other version is no longer served.
widgets() {
  local schema='schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}' old=false
  if [[ $1 == v1 ]]; then old=true; fi
  echo "{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: widgets.lab.invalid}," \
    "spec: {group: lab.invalid, scope: Cluster, names: {kind: Widget, plural: widgets}, versions: [" \
    "{name: v1, served: $old, storage: true, $schema}, {name: v2, served: true, storage: false, $schema}]}}"
}
widget() { echo "{apiVersion: lab.invalid/$1, kind: Widget, metadata: {name: $2}, spec: {size: 1}}"; }
widget_uids() { kubectl get --raw "/apis/lab.invalid/v2/widgets${1:+/$1}" | jq -r '(.items // [.])[].metadata.uid'; }

versions_do_not_matter() {
  local kept
  declares "$(widgets v1)" "$(widget v1 kept)" "$(widget v1 dropped)"
  saltern highstate cp1
  kept=$(widget_uids kept)
  kubectl apply --server-side --field-manager saltern -f - <<<"$(widgets v2)"
  eventually 10 refuses NotFound kubectl get --raw /apis/lab.invalid/v1
  declares "$(widgets v2)" "$(widget v2 kept)"
  saltern highstate cp1
  prints "$kept" widget_uids
}

a_dead_webhook_is_removed() {
  local hook=(
    '{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: dead},'
    'webhooks: [{name: dead.lab.invalid, admissionReviewVersions: [v1], sideEffects: None, failurePolicy: Fail,'
    'clientConfig: {service: {namespace: default, name: nobody}},'
    'rules: [{apiGroups: [apps], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [deployments]}]}]}'
  )
  declares "${hook[*]}"
  saltern highstate cp1
  eventually 10 refuses dead.lab.invalid kubectl create deployment probe --image "$busybox" --dry-run=server
  declares
  saltern highstate cp1
  refuses NotFound kubectl get validatingwebhookconfiguration dead
}

pruning() {
  check "only objects that saltern created are deleted" only_its_own_are_deleted
  check "an object is followed to a new version of its API" versions_do_not_matter
  check "one highstate removes a webhook that blocks it" a_dead_webhook_is_removed
  check "and the next changes nothing" changes_nothing
}

# Usage: deploy NAME MORE-OF-THE-POD. One pod, on w1.
deploy() {
  kubectl apply -f - <<EOF
apiVersion: apps/v1
kind: Deployment
metadata: {name: $1}
spec:
  selector: {matchLabels: {app: $1}}
  template:
    metadata: {labels: {app: $1}}
    spec:
      nodeSelector: {kubernetes.io/hostname: w1}
      terminationGracePeriodSeconds: 1
      containers: [{name: sleep, image: "$busybox", imagePullPolicy: Never, command: [sleep, "9999"]}]
      ${2:-}
EOF
  kubectl rollout status "deployment/$1" --timeout 60s
}

pod_uids() { kubectl get pods -o 'jsonpath={range .items[*]}{.metadata.uid}{.metadata.deletionTimestamp} {end}'; }

# In the lab, a node that reboots stays off until it is started.
reboots_w1() {
  local job
  saltern node reboot w1 "$@" &
  job=$!
  while kill -0 $job 2>/dev/null; do
    lab start w1 || true
    sleep 1
  done
  wait $job
}

pods_at_risk_stop_the_drain() {
  local before
  serve bare w1
  deploy scratch 'volumes: [{name: scratch, emptyDir: {}}]'
  before=$(pod_uids)
  refuses "default/bare. Move them, or add --force" saltern node reboot w1
  refuses "add --delete-emptydir-data" saltern node remove w1
  prints "$before" pod_uids
  prints '' kubectl get node w1 -o 'jsonpath={.spec.unschedulable}'
}

flags() {
  check "a bare pod and emptyDir data stop a drain before it begins" pods_at_risk_stop_the_drain
  check "one flag is not enough" refuses "add --delete-emptydir-data" saltern node reboot w1 --force
  check "with both, the node reboots" reboots_w1 --force --delete-emptydir-data
  check "and the bare pod is gone" refuses NotFound kubectl get pod bare
  kubectl delete deployment/scratch pod/bare --ignore-not-found --cascade=foreground
}

a_budget_holds_a_dead_node() {
  kubectl create poddisruptionbudget tolerant --selector app=tolerant --min-available 1
  lab stop w1
  eventually 90 prints Unknown kubectl get node w1 -o 'jsonpath={.status.conditions[?(@.type=="Ready")].status}'
  refuses "disruption budget" saltern node remove w1 --drain-timeout 5s
  prints '' kubectl get pods -l app=tolerant -o 'jsonpath={.items[*].metadata.deletionTimestamp}'
}

drains() {
  must "a pod that tolerates the cordon starts" deploy tolerant 'tolerations: [{operator: Exists}]'
  check "its replacements do not keep a drain from ending" reboots_w1 --drain-timeout 60s
  must "it runs again" kubectl rollout status deployment/tolerant --timeout 60s
  check "its budget holds when the node is dead" a_budget_holds_a_dead_node
  kubectl delete poddisruptionbudget tolerant
  check "without it, the dead node is removed" says "w1 is out of the cluster" saltern node remove w1 --drain-timeout 90s
}

up --workers 1
(($#)) || set -- pruning flags drains
for section; do "$section"; done
