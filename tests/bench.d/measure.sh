# shellcheck shell=bash disable=SC2154 # tests/bench sets the shared variables.
# The lab, the clock, the samples and the table.

lab() { "$checkout/tests/lab" "$@"; }
on() { lab on "$@"; }

# Shows a command's output only if it fails.
quietly() { "$@" >"$scratch/said" 2>&1 || { tail -n 40 "$scratch/said" >&2 && fail "this failed: $*"; }; }

# Boots new nodes, with the options of `tests/lab up`.
boot() {
  lab down
  quietly lab up "$@"
}

need_micromamba() {
  command -v micromamba >/dev/null || fail "the peers come through micromamba: install it, or give --alone"
}

# Usage: conda_environment FOLDER PACKAGE...
conda_environment() {
  need_micromamba
  quietly micromamba create --yes --override-channels --channel conda-forge --prefix "$@"
}

# Usage: record WORK SIDE VALUE. SIDE is "ours" or "peer".
record() {
  echo "$3" >>"$scratch/$1.$2"
  say "$1, $2: $3"
}

# Usage: timed WORK SIDE COMMAND... No side pays for what was written before its clock starts.
timed() {
  sync --file-system "$cache"
  local began=$EPOCHREALTIME
  "${@:3}"
  record "$1" "$2" "$(awk -v began="$began" -v now="$EPOCHREALTIME" 'BEGIN {printf "%.3f", now - began}')"
}

# Usage: timed_on NODE WORK SIDE COMMAND... For work too short to count the way into the node.
# Its output is left in $scratch/output.
# shellcheck disable=SC2016 # The node's shell expands these.
timed_on() {
  local status=0
  sync --file-system "$cache"
  on "$1" bash -c 'TIMEFORMAT=%3R; time "$@" >/run/output 2>/run/said' - "${@:4}" 2>"$scratch/took" || status=$?
  on "$1" cat /run/output >"$scratch/output"
  ((status == 0)) || fail "this failed: ${*:4}"$'\n'"$(on "$1" tail -n 20 /run/said /run/output)"
  record "$2" "$3" "$(<"$scratch/took")"
}

# Usage: memory_of NODE UNIT [FIELD]. The PSS of all of a service's processes in MiB, or another field of smaps.
# shellcheck disable=SC2016 # The node's shell expands these.
memory_of() {
  on "$1" sh -c 'grep -ls "/$0.service$" /proc/[0-9]*/cgroup | sed s/cgroup$/smaps_rollup/ | xargs -r cat' "$2" |
    awk -v field="^${3:-Pss:}" '$1 ~ field {sum += $2} END {if (!sum) exit 1; printf "%.1f", sum / 1024}' || fail "$2 is not running on $1"
}

median() {
  [[ ! -e $scratch/$1 ]] ||
    sort -g "$scratch/$1" | awk '{at[NR] = $1} END {print (at[int((NR + 1) / 2)] + at[int(NR / 2) + 1]) / 2}'
}

# Usage: row WORK TITLE UNIT [RULE LIMIT]. The rule is "share" of the peer's figure, times "faster", or "most".
row() {
  [[ -e $scratch/$1.ours ]] || return 0
  awk -v title="$2" -v unit="$3" -v rule="${4:-}" -v limit="${5:-}" \
    -v ours="$(median "$1.ours")" -v peer="$(median "$1.peer")" '
    function shown(value) {
      if (value == "") return "-"
      return unit == "s" && value < 1 ? sprintf("%.0f ms", value * 1000) : sprintf("%.1f %s", value, unit)
    }
    BEGIN {
      ratio = target = verdict = "-"
      if (peer != "") ratio = rule == "faster" ? sprintf("%.0fx", int(peer / ours)) : sprintf("%.2f", ours / peer)
      if (rule == "share") { target = "at most " limit; most = peer * limit }
      if (rule == "faster") { target = limit "x faster"; most = peer / limit }
      if (rule == "most") { target = "at most " shown(limit); most = limit }
      if (most) verdict = ours <= most ? "met" : "MISSED"
      printf "%s\t%s\t%s\t%s\t%s\t%s\n", title, shown(peer), shown(ours), ratio, target, verdict
    }'
}

# Usage: floor WORK OF-WORK TITLE. It is set against the peer of the work that it is the floor of.
floor() {
  [[ ! -e $scratch/$2.peer ]] || cp "$scratch/$2.peer" "$scratch/$1.peer"
  row "$1" "$3" s
}

print_table() {
  printf '\n%s cores of %s, Linux %s; medians of %s\n\n' "$(nproc)" \
    "$(lscpu | sed -n 's/^Model name: *//p' | head -n 1)" "$(uname -r)" "$runs"
  {
    printf 'Work\tPeer\tOurs\tRatio\tTarget\t\n'
    row dns "Booted node to cluster DNS (kubeadm)" s share 0.25
    floor kubernetes dns "  its floor: Kubernetes' own start"
    row join "Worker join, to its end (kubeadm)" s share 0.75
    floor kubelet join "  its floor: the kubelet's start and a pod's"
    row ready "Worker join, until the Node is Ready" s share 0.75
    row unchanged "$files files, nothing to change (Salt)" s faster 200
    row builtin "  its floor: the built-in states, with no file" s
    row reading "  and reading them all" s
    row alone "The files alone, with --sls" s
    row far "Nothing to change, over 100 ms and 1% loss" s
    row first "$files files, first apply (Salt)" s faster 50
    row single "  its floor: the first apply of one file" s
    row disk "  and copying and syncing them all" s
    row master "Idle master, PSS (Salt)" MiB most 20
    row agent "Idle agent, PSS (Salt)" MiB most 12
    row started "  the same after a restart, with no job since" MiB
    row heap "Idle agent, without its program's pages" MiB
    row empty "Empty highstate of a control-plane node" s most 0.3
    row enforcement "Policy to enforcement, 1,000 pods" s most 1
    row throughput "1 GiB between pods (policy off)" s share 1.05
    row addons "Idle saltern-addons, private memory" MiB most 12
    row loaded "The same, with 1,000 pods" MiB
    row slack "saltern-addons ready after containerd" s most 0.001
    row five "Three control-plane nodes and two workers" s
    row rolling "A change to the kubelets of those five" s
  } | awk -F '\t' '{printf "%-46s %10s %9s %6s  %-17s %s\n", $1, $2, $3, $4, $5, $6}'
}
