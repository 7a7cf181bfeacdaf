#!/bin/sh
# Managed by saltern.
# kube-proxy empties the chain of an endpoint that has gone, and deletes it at a later sync. When it starts,
# it takes each chain that exists for complete. If the endpoint is back by then, it never gets traffic again.
for family in ip ip6; do
  deletions=$(nft list table $family kube-proxy 2>/dev/null | awk -v family=$family '
    $1 == "}" && name ~ /^endpoint-[A-Za-z0-9_.\/-]+$/ { print "delete chain", family, "kube-proxy", name, ";" }
    { name = $1 == "chain" ? $2 : "" }')
  # A chain that is in use cannot be deleted alone. The agent would put it back from its copy.
  if [ -n "$deletions" ] && ! nft "$deletions"; then
    rm -f /run/saltern-rules/$family-kube-proxy.nft
    nft delete table $family kube-proxy
  fi
done
