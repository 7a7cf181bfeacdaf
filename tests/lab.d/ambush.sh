# shellcheck shell=bash disable=SC2154 # tests/lab sets the shared variables.
# Waits for an event in a node, seen from outside it, and then kills, cuts the power or pulls a cable.
# It prints "armed" once it cannot miss the event, and "struck MICROSECONDS WHERE" as it strikes.

ambush_patience=120

lab_ambush() {
  local victims=("${@:2}") node what count where armed=false tracer='' victim
  IFS=: read -r node what <<<"$1"
  for victim in "$node" "${victims[@]}"; do must_exist "${victim%%:*}"; done
  need strace:strace pgrep:procps
  echo $$ >"$lab/ambush"
  trap '[[ -z ${tracer:-} ]] || kill -KILL "$tracer" 2>/dev/null' EXIT
  if [[ $what == /* ]]; then
    await_file "$node" "$what"
  elif [[ $what =~ ^(master|agent|bootstrap|join):([1-9][0-9]*)$ ]]; then
    count=${BASH_REMATCH[2]}
    await_sync "$node" "${BASH_REMATCH[1]}"
  else
    misuse "an event is NODE:/PATH or NODE:PROCESS:N"
  fi
  strike
}

arm() { $armed || { armed=true && echo armed; }; }

# A later ambush takes over from this one, and so does the end of the lab.
keep_watch() {
  local holder
  { read -r holder <"$lab/ambush" && [[ $holder == "$$" ]]; } 2>/dev/null || fail "the ambush was called off"
  ((SECONDS < ambush_patience)) || fail "the event did not come within $ambush_patience s"
}

# Prints the pid of a node's systemd, once the node's root is its own.
booted_init_of() {
  local init name
  init=$(init_of "$1") && read -r name <"/proc/$init/comm" && [[ $name == systemd ]] && echo "$init"
} 2>/dev/null

# Usage: pids_of NODE PROCESS [OPTION]. As the host numbers them.
pids_of() {
  local init
  init=$(booted_init_of "$1") && pgrep "${@:3}" --ns "$init" --nslist pid --full "^[^ ]*saltern ($2)( |\$)"
}

victims_run() {
  local victim
  for victim in "${victims[@]}"; do
    [[ $victim != *:* || $victim == *:cable ]] || pids_of "${victim%:*}" "${victim#*:}" >/dev/null || return
  done
}

# Usage: await_file NODE GLOB. Only builtins run in its loop, so it sees the file within milliseconds.
await_file() {
  local init never
  until init=$(booted_init_of "$1"); do arm && keep_watch && sleep 0.01; done
  ! compgen -G "/proc/$init/root$2" >/dev/null || fail "$1 has $2 already"
  arm
  exec {never}<> <(:)
  until compgen -G "/proc/$init/root$2" >/dev/null; do
    keep_watch
    read -rt 0.003 -u "$never" || true
  done
  where="as $2 appeared on $1"
}

# Usage: await_sync NODE PROCESS. It returns with the process held on its way into the `count`th sync.
await_sync() {
  local pid calls said status syncs=fsync,fdatasync,syncfs
  while keep_watch; do
    if ! pid=$(pids_of "$1" "$2" --oldest) || ! victims_run; then
      arm && sleep 0.01 && continue
    fi
    exec {calls}< <(exec strace --follow-forks --detach-on=execve --decode-fds=path --signal=none \
      --trace=$syncs --inject=$syncs:delay_enter=30000 --attach="$pid" 2>&1)
    tracer=$!
    read -r -u "$calls" said || true
    [[ $said != *'not permitted'* ]] || fail "$said"
    arm
    # A call is printed as it is entered, and its path ends with ">".
    while keep_watch; do
      read -rt 1 -d '>' -u "$calls" said && status=0 || status=$?
      ((status != 1)) || break
      if ((status == 0)) && [[ $said =~ sync(fs)?\([0-9]+\<(.*)$ ]] && ((--count == 0)); then
        kill -STOP "$tracer"
        where="as $2 on $1 was syncing ${BASH_REMATCH[2]}"
        return
      fi
    done
    exec {calls}<&-
    tracer=''
  done
}

strike() {
  local victim pids=() pid
  for victim in "${victims[@]}"; do
    case $victim in
      *:cable) ;;
      *:*)
        pid=$(pids_of "${victim%:*}" "${victim#*:}" --oldest) || fail "$victim was not running $where"
        pids+=("$pid")
        ;;
      # saltern goes first, since switching a node off takes a moment.
      *) mapfile -t -O ${#pids[@]} pids < <(pids_of "$victim" 'master|agent|bootstrap|join') ;;
    esac
  done
  echo "struck ${EPOCHREALTIME//[^0-9]/} $where"
  ((${#pids[@]} == 0)) || kill -KILL "${pids[@]}" || [[ ${victims[*]} != *:* ]]
  [[ -z $tracer ]] || kill -KILL "$tracer"
  tracer=''
  for victim in "${victims[@]}"; do
    case $victim in
      *:cable) lab_cut "${victim%:*}" ;;
      *:*) ;;
      *) power_off "$victim" ;;
    esac
  done
}
