# shellcheck shell=bash disable=SC2154 # lib.sh sets $scratch.
# The site's DNS server for a journey: a Knot on cp1, whose zone begins with stale records for the API.

api_name=api.site.example
knot_port=5300
tsig_secret=$(head -c 32 /dev/urandom | base64)

# Usage: api_section SERVER-ADDRESS. For --config-extra.
api_section() {
  cat <<YAML
api:
  name: $api_name
  dns: {server: "$(in_url "$1"):$knot_port", zone: site.example, keyName: saltern, secret: "$tsig_secret"}
YAML
}

start_knot() {
  cat >"$scratch/knot.conf" <<CONF
server:
  rundir: /var/lib/site-dns
  listen: $(lab address cp1)@$knot_port
database:
  storage: /var/lib/site-dns
key:
  - id: saltern
    algorithm: hmac-sha256
    secret: $tsig_secret
acl:
  - id: saltern
    key: saltern
    action: update
zone:
  - domain: site.example
    file: /var/lib/site-dns/zone
    acl: saltern
CONF
  cat >"$scratch/zone" <<'ZONE'
$TTL 60
@ SOA ns hostmaster 1 60 60 600 60
@ NS ns
ns A 192.0.2.53
api A 203.0.113.123
api AAAA 2001:db8:dead::123
ZONE
  lab copy cp1 "$scratch/knot.conf" /var/lib/site-dns/knot.conf
  lab copy cp1 "$scratch/zone" /var/lib/site-dns/zone
  on cp1 systemd-run --unit site-dns knotd --config /var/lib/site-dns/knot.conf
  eventually 20 records_are 203.0.113.123 2001:db8:dead::123
}

# Usage: records_are A AAAA. An empty argument means that there is no such record.
records_are() {
  local ask=(on cp1 kdig "@$(lab address cp1)" -p "$knot_port" +short "$api_name")
  same "$1" "$("${ask[@]}" A)" && same "$2" "$("${ask[@]}" AAAA)"
}
