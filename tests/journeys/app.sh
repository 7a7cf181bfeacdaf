#!/bin/bash
# An ordinary app, with no registry and no route out: its image, its chart and its volume.
# Usage: app.sh [PART...], of: newcomer images charts volumes manual. The others build on the first, which always runs.
# shellcheck source=tests/journeys/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=tests/journeys/cluster.bash
source "$(dirname "$0")/cluster.bash"
# shellcheck source=tests/journeys/addons.bash
source "$(dirname "$0")/addons.bash"
# shellcheck source=tests/journeys/manual.bash
source "$(dirname "$0")/manual.bash"

states=/etc/saltern/states

# Usage: wants VALUES [MORE-ARGUMENTS]. The release shop, with these values in pillar.
wants() {
  put cp1 /etc/saltern/pillar/shop.sls <<<"shop: {$1}"
  put cp1 $states/shop.sls <<<"shop:
  helm.release_present: [{namespace: shop}, {values_pillar: shop}, ${2:-"{chart: 'salt://charts/shop'}"}]"
}

copy_chart() {
  on cp1 mkdir -p $states/charts /etc/saltern/pillar
  tar c -C "$checkout/tests/journeys/app" shop | on cp1 tar x -C $states/charts
  put cp1 $states/top.sls <<<'cluster: [shop]'
  put cp1 /etc/saltern/pillar/top.sls <<<"base: {'R@master': [shop]}"
}

shop() { kubectl -n shop "$@"; }
revisions() { on cp1 helm history shop -n shop -o json | jq length; }

only_the_page_is_open() {
  local address
  address=$(eventually 20 balanced "$1" -n shop) &&
    eventually 20 prints "$2" fetch "$address" && refuses "timed out" fetch "$address" 90
}

again_without_the_master() {
  on cp1 systemctl stop saltern-master
  on cp1 helm install second $states/charts/shop -n shop --set greeting=again --wait --timeout 90s
  only_the_page_is_open second again
  only_the_page_is_open shop welcome
}

reboot_all() {
  on cp1 sync && on w1 sync
  lab stop cp1 && lab stop w1 && lab start cp1 && lab start w1
}

newcomer() {
  local address
  save shop:1 one
  copy_chart
  wants 'greeting: welcome, password: !secret halite-7'
  configure networks loadBalancers 192.0.2.200-192.0.2.203
  must "an image is added" saltern image add image.tar.gz
  # So that the volume is not on the host that a restore wipes.
  kubectl cordon cp1 >/dev/null
  must "a pool and a chart are applied" apply
  kubectl uncordon cp1 >/dev/null
  check "its page is fetched from outside, and its policy closes its other port" only_the_page_is_open shop welcome
  check "a highstate changes nothing" changes_nothing
  address=$(balanced shop -n shop)
  shop exec shop-0 -- sh -c 'echo kept >/data/note'
  check "without the master, another gets a volume, an address and a policy" again_without_the_master
  reboot_all
  check "after a power cut, the data is at the same address" eventually 180 prints kept fetch "$address" 80 note
  check "and the policy holds" refuses "timed out" fetch "$address" 90
  check "the cluster is well" is_well
  on cp1 helm uninstall second -n shop >/dev/null
}

only_the_new_layer_is_sent() {
  save shop:2 two
  says "is new" saltern image add image.tar.gz --test
  exits 1 has_image w1 shop:2
  saltern image add image.tar.gz --out json | jq -e '[.. | ."layers fetched"? // empty] == [1, 1]'
  prints two kubectl run two --image shop:2 --restart Never --rm --attach --quiet -- sh -c 'sleep 2; cat /text'
  for node in cp1 w1; do eventually 90 exits 1 eval "on $node ctr -n k8s.io containers list | grep shop:2"; done
}

is_restored() {
  saltern backup /root/with.backup
  on cp1 cat /root/with.backup >"$scratch/backup"
  lab wipe cp1
  lab copy cp1 "$scratch/backup" /root/with.backup
  saltern restore with.backup
  has_image cp1 shop:1
}

images() {
  local address
  address=$(balanced shop -n shop)
  check "only a layer that a node lacks is sent" only_the_new_layer_is_sent
  check "a file that is no image is refused" refuses "not a whole tar" saltern image add /etc/os-release
  check "so is a name that was never added" refuses "did you mean" saltern image remove shop:9
  check "a removal names the pods that use the image" says shop/shop-0 saltern image remove shop:1 --test
  lab stop w1
  save shop:3 three
  check "one comes through a pipe while a node is off" says "when they are back: w1" \
    on cp1 sh -c 'zcat image.tar.gz | saltern image add -'
  check "another is removed" eval 'saltern image remove shop:2 && exits 1 has_image cp1 shop:2'
  lab start w1
  check "the node catches up unasked" eval 'eventually 60 has_image w1 shop:3 && eventually 10 exits 1 has_image w1 shop:2'
  on w1 ctr -n k8s.io images remove docker.io/library/shop:3 >/dev/null
  check "a highstate brings a deleted one back" eval 'is_well && saltern highstate && has_image w1 shop:3'
  check "and the next changes nothing" changes_nothing
  check "a restored master has them" is_restored
  lab add w2
  check "and gives them to a node that joins" eval "on w2 saltern join $(saltern token create) && has_image w2 shop:3"
  check "the Service has kept its address" eventually 90 prints welcome fetch "$address"
  saltern node remove w2 --skip-drain >/dev/null 2>&1
  lab stop w2
}

the_preview_has_no_secret() {
  local said before
  before=$(revisions)
  wants 'greeting: changed, password: !secret halite-8'
  said=$(saltern highstate --test 2>&1)
  holds changed "$said" && holds "stringData.password changes" "$said"
  [[ $said != *halite* ]]
  prints "$before" revisions
}

a_failed_upgrade_rolls_back() {
  wants 'greeting: never, image: "absent:1"' "{chart: 'salt://charts/shop'}, {timeout: 20s}"
  refuses "It was rolled back" saltern highstate
  only_the_page_is_open shop changed
  wants 'greeting: changed, password: !secret halite-8'
  changes_nothing
}

a_killed_master_goes_on() {
  wants 'greeting: never, image: "absent:1"'
  saltern highstate &
  eventually 60 says pending-upgrade on cp1 helm history shop -n shop
  eventually 30 says absent shop get pod shop-0 -o 'jsonpath={.spec.containers[0].image}'
  on cp1 systemctl kill --signal KILL saltern-master
  wait $! || true
  wants 'greeting: later'
  eventually 20 saltern status
  saltern highstate
  only_the_page_is_open shop later
}

from_a_repository() {
  local url
  url=http://$(lab address cp1):8879
  on cp1 sh -c "mkdir repo && helm package $states/charts/shop --version 1.1.0 -d repo && helm repo index repo &&
    echo /:user:halite-9 >httpd.conf && systemd-run --unit repo busybox httpd -f -p 8879 -h /root/repo -c /root/httpd.conf"
  local from="{chart: shop}, {repo: '$url'}, {version: 1.1.0}, {username: user}"
  wants 'greeting: pulled' "$from, {password: wrong}"
  refuses 401 saltern highstate
  wants 'greeting: pulled' "$from, {password: halite-9}"
  saltern highstate
  only_the_page_is_open shop pulled
  on cp1 systemctl stop repo
  changes_nothing
}

a_claim_is_not_dropped() {
  local claim=$states/charts/shop/templates/claim.yaml
  put cp1 $claim <<<'{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: extra},
    spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}'
  wants 'greeting: later' "{chart: 'salt://charts/shop'}, {wait: false}"
  saltern highstate
  on cp1 rm $claim
  refuses "would delete PersistentVolumeClaim shop/extra" saltern highstate
  shop delete pvc extra
  saltern highstate
}

a_cancelled_install_is_tried_again() {
  local state="fresh: {helm.release_present: [{chart: 'salt://charts/shop'}, {namespace: fresh}, {set: image=IMAGE}]}"
  put cp1 $states/shop.sls <<<"${state/IMAGE/absent:1}"
  saltern highstate &
  eventually 60 kubectl -n fresh get pod fresh-0
  saltern jobs cancel "$(saltern jobs --out json | jq 'map(select(.status == "running"))[0].id')" || true
  exits 1 wait $!
  put cp1 $states/shop.sls <<<"${state/IMAGE/shop:1}"
  says installed saltern highstate
  kubectl -n fresh wait --for condition=Ready pod/fresh-0
}

charts() {
  check "a preview shows the diff, and no secret" the_preview_has_no_secret
  check "the run changes the page" eval 'saltern highstate && only_the_page_is_open shop changed'
  check "a failed upgrade rolls back" a_failed_upgrade_rolls_back
  check "an upgrade whose master was killed is taken up again" a_killed_master_goes_on
  check "a deleted object comes back" eval 'shop delete networkpolicy shop && says "NetworkPolicy shop/shop" saltern highstate'
  check "an upgrade that would delete a claim is refused" a_claim_is_not_dropped
  check "an install that was cancelled is tried again" a_cancelled_install_is_tried_again
  wants 'greeting: x' "{chart: 'salt://charts/shpo'}"
  check "a misspelt chart is named" refuses "no salt://charts/shpo/Chart.yaml" saltern highstate
  check "a chart comes from a repository, which a second run does without" from_a_repository
  : | put cp1 $states/shop.sls
  check "a release stays when its state goes" eval 'changes_nothing && shop get statefulset shop'
  put cp1 $states/shop.sls <<<'shop: helm.release_absent'
  check "a forgotten namespace is noticed" refuses "namespace: shop" saltern highstate cp1
  put cp1 $states/shop.sls <<<'shop: {helm.release_absent: [namespace: shop]}'
  check "release_absent takes it, and leaves its claim" \
    eval 'saltern highstate && refuses NotFound shop get statefulset shop && shop get pvc data-shop-0 && changes_nothing'
}

# Usage: claim NAME SIZE [CLASS]. With a pod on w1.
claim() {
  kubectl apply -f - <<YAML
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: $1}, spec: {${3:+storageClassName: $3,}
  accessModes: [ReadWriteOnce], resources: {requests: {storage: $2}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: $1}, spec: {nodeSelector: {kubernetes.io/hostname: w1},
  terminationGracePeriodSeconds: 1, securityContext: {runAsUser: 1000, fsGroup: 2000},
  volumes: [{name: v, persistentVolumeClaim: {claimName: $1}}], containers: [{name: c, image: "$busybox",
  volumeMounts: [{name: v, mountPath: /v}], command: [sh, -c, "mkdir -p /v/in; echo $1 >/v/in/file; exec sleep 9999"]}]}}
YAML
}

path_of() { kubectl get pv "$(kubectl get pvc "$1" -o 'jsonpath={.spec.volumeName}')" -o 'jsonpath={.spec.local.path}'; }

# Usage: class NAME ANNOTATIONS
class() {
  kubectl apply -f - <<<"{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: $1, annotations: {$2}},
    provisioner: saltern.io/local, volumeBindingMode: WaitForFirstConsumer, reclaimPolicy: Retain}"
}

default_class() { kubectl get storageclass --no-headers | awk '/default/ {print $1}'; }

the_policy_decides() {
  local going staying
  class retained ''
  claim going 1Mi && claim staying 1Mi retained
  are_ready going staying
  going=$(path_of going) staying=$(path_of staying)
  eventually 10 prints 2000 on w1 stat -c %g "$going/in/file"
  kubectl delete pod,pvc going staying
  eventually 30 lacks w1 "$going"
  eventually 30 eval "! kubectl get pv | grep default/going"
  prints staying on w1 cat "$staying/in/file"
}

it_steps_aside() {
  class theirs 'storageclass.kubernetes.io/is-default-class: "true"'
  eventually 10 prints theirs default_class
  changes_nothing
  kubectl delete storageclass theirs
  eventually 10 prints saltern-local default_class
}

they_are_named_and_kept() {
  local path
  claim precious 1Mi && are_ready precious
  path=$(path_of precious)
  configure storage local '{enabled: false}'
  refuses "default/precious, in $path" saltern apply /root/cluster.yaml
  configure storage local '{directory: /srv/volumes}'
  apply
  says "default/precious, in $path" saltern node reboot w1 --force --test
  says "default/precious, in $path" saltern node remove w1 --force
  says "${path%/data}" on w1 saltern reset --yes
  prints precious on w1 cat "$path/in/file"
  same '' "$(on w1 nft list tables)"
  on w1 saltern join "$(saltern token create)"
  claim precious 1Mi && are_ready precious
  prints "$path" path_of precious
}

volumes() {
  check "a volume has its pod's fsGroup, and goes or stays by its reclaim policy" the_policy_decides
  check "a claim that cannot fit gets an Event" eval 'claim vast 1Ei && eventually 30 has_event pvc/vast "is free"'
  kubectl delete pod,pvc vast >/dev/null
  check "the class steps aside for another default" it_steps_aside
  check "a drain, a removal and a reset name volumes, and delete none" they_are_named_and_kept
}

image_examples() {
  save db:1 data && on cp1 sh -c 'zcat image.tar.gz >db.tar'
  save app:1.0 app && on cp1 cp image.tar.gz app.tar.gz
  says app:1.0 type_on cp1 "docker() { zcat app.tar.gz; }; $(example apps 'image add')"
  has_image w1 db:1
  exits 1 has_image w1 app:1.0
}

chart_examples() {
  example apps '# states/top.sls' | put cp1 $states/top.sls
  example apps '# states/shop.sls' | put cp1 $states/shop.sls
  on cp1 sed -i '/^storage:/d; /^  local:/d; /^  loadBalancers:/d' cluster.yaml
  example apps loadBalancers | sed 1d | on cp1 sed -i '/^networks:/r /dev/stdin' cluster.yaml
  example apps storage: | on cp1 tee -a cluster.yaml
  apply
  only_the_page_is_open shop hello
  says /data/volumes/ kubectl get pv -o yaml
}

manual() {
  check "the manual's commands add and remove images" image_examples
  check "its chart, pool and directory of volumes work" chart_examples
}

up --workers 1
(($#)) || set -- images charts volumes
newcomer
for part; do [[ $part == newcomer ]] || "$part"; done
