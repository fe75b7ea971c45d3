#!/usr/bin/env bash
# Records how two hosts are set up, then measures `cqrt bench` beside perftest on the same CPUs with
# the same settings. Run it on the client. docs/benchmarks.md gives the method.
#
#   benchmarks/connectx.sh --server ADDRESS [--via 'ssh HOST'] [OPTION...]
#
#   --server ADDRESS    the IPv4 address of the server's RDMA interface
#   --via COMMAND       runs a shell command on the server; without it both ends run here
#   --cqrt PATH         the command, at the same path on both hosts (build/cqrt)
#   --out FOLDER        must be new or empty (build/connectx-DATE)
#   --tests A,B         of send_bw, write_bw, read_bw, send_lat, read_lat (send_bw,write_bw,send_lat)
#   --modes A,B         of poll, events (both)
#   --cores N,N         (1,2,4,8); counts that a host cannot give are skipped
#   --qps N,N           on each core (1,4,16)
#   --sizes N,N         in bytes (8,512,4096,65536)
#   --cpus LIST         the client's CPUs, such as 2-9 (one of each physical core, nearest first)
#   --server-cpus LIST  the server's
#   --seconds N         of a bandwidth run that polls (2); 0 counts messages there too
#   --iters N           messages a core in a bandwidth run that counts (2000000; at most 16 GiB)
#   --pings N           in a latency run (100000)
#   --repeats N         (3)
#   --tos N             the RoCE traffic class
#   --port N            the first of the ports to use, one for each core (18515)
#   --entries           also runs cqrt with --entries at both ends, and compares that with batches
#   --quick             a few short runs, to see that everything works; later options override it
#
# The folder gets client.txt and server.txt (each host's set-up), runs.tsv and logs/ (every run),
# and summary.tsv: each tool's median and range, and cqrt's median divided by perftest's. --entries
# adds that run's median and range, its ratio and verdict against batches, and how the ends really
# read: in-place, copies or mixed.
set -euo pipefail
# shellcheck source=tools/lib/common.sh
source "$(dirname "$0")/../tools/lib/common.sh"
export LC_ALL=C

declare -A option=([server]='' [via]='' [cqrt]=$root/build/cqrt [cpus]='' [server-cpus]='' [tos]=''
  [out]=$root/build/connectx-$(date +%Y%m%d-%H%M%S) [tests]='send_bw,write_bw,send_lat'
  [modes]='poll,events' [cores]='1,2,4,8' [qps]='1,4,16' [sizes]='8,512,4096,65536' [seconds]=2
  [iters]=2000000 [pings]=100000 [repeats]=3 [port]=18515)
with_entries=false
while (($#)); do
  case $1 in
    -h | --help) usage && exit ;;
    --quick) option+=([cores]=1 [qps]=1 [sizes]=8 [seconds]=0 [iters]=500 [pings]=100 [repeats]=1) ;;
    --entries) with_entries=true ;;
    --*=*) set -- "$1" "${1%%=*}" "${1#*=}" "${@:2}" ;;
    *)
      [[ $1 =~ ^--([a-z-]+)$ && -v option[${BASH_REMATCH[1]}] ]] || bad_usage "unknown option ${1@Q}"
      [[ ${2-} ]] || bad_usage "$1 needs a value"
      option[${1#--}]=$2
      shift
      ;;
  esac
  shift
done

# require PATTERN WHAT OPTION...
require() {
  local name
  for name in "${@:3}"; do
    [[ ${option[$name]} =~ ^($1)$ ]] || bad_usage "--$name is ${option[$name]@Q}: give $2"
  done
}
number='[1-9][0-9]{0,8}' test='(send|write|read)_bw|(send|read)_lat'
require '[0-9]{1,3}(\.[0-9]{1,3}){3}' "the IPv4 address of the server's RDMA interface" server
require "$number" 'a positive number' iters pings repeats port
((option[pings] >= 5)) || bad_usage "--pings is ${option[pings]}: perftest needs 5 or more"
require "0|$number" 'a whole number' seconds
require "()|0|$number" 'a whole number' tos
require "$number(,$number)*" 'positive numbers with commas between them' cores qps sizes
require '([0-9A-Fa-fN][0-9A-Fa-fNx,:/-]*)?' 'CPUs such as 2-5,8' cpus server-cpus
require "($test)(,($test))*" 'some of send_bw, write_bw, read_bw, send_lat, read_lat' tests
require '(poll|events)(,(poll|events))?' 'poll, events or both' modes
server=${option[server]} out=${option[out]} cqrt=$(realpath -m -- "${option[cqrt]}")
read -ra via <<<"${option[via]}"
[[ ! -e $out || (-d $out && -z $(ls -A -- "$out")) ]] || bad_usage "${out@Q} is not an empty folder"

# These functions run on either host, so they use nothing else of this script.

# Prints the device, the port and the GID index ("-" on InfiniBand) behind a local IP address.
find_port() {
  local address=$1 link wanted folder index
  [[ -z ${CQRT_SIM_FABRIC-} ]] || { echo 'sim0 1 -' && return; }
  link=$(ip -o address show to "$address" | awk '{print $2; exit}')
  [[ $link ]] || return
  if [[ $(<"/sys/class/net/$link/type") == 32 ]]; then
    [[ ! -r /sys/class/net/$link/parent ]] || link=$(<"/sys/class/net/$link/parent")
    folder=("/sys/class/net/$link"/device/infiniband/*)
    echo "${folder[0]##*/} $(($(<"/sys/class/net/$link/dev_port") + 1)) -"
    return
  fi
  # shellcheck disable=SC2086  # One byte a word.
  printf -v wanted '0000:0000:0000:0000:0000:ffff:%02x%02x:%02x%02x' ${address//./ }
  while read -r folder; do
    index=${folder##*/} folder=${folder%/gid_attrs/*}
    [[ $(<"$folder/gid_attrs/types/$index") == 'RoCE v2' ]] || continue
    [[ $(<"$folder/gids/$index") == "$wanted" ]] || continue
    echo "$(basename "${folder%/ports/*}") ${folder##*/} $index"
    return
  done < <(grep -lsxF -- "$link" /sys/class/infiniband/*/ports/*/gid_attrs/ndevs/*)
  return 1
}

# The CPUs of a list such as 2-5,8, one a line.
expand_cpus() { tr , '\n' <<<"$1" | awk -F- 'NF {for (cpu = $1; cpu <= $NF; cpu++) print cpu + 0}'; }

# One allowed CPU of each physical core: first those near the device, and CPU 0 last among its like.
choose_cpus() {
  local near allowed
  near=$(cat "/sys/class/infiniband/$1/device/local_cpulist" 2>/dev/null) || true
  allowed=$(awk '/^Cpus_allowed_list/ {print $2}' /proc/self/status)
  lscpu --parse=CPU,SOCKET,CORE | awk -F, -v near=" $(expand_cpus "$near" | xargs) " \
    -v allowed=" $(expand_cpus "$allowed" | xargs) " '
    index(allowed, " " $1 " ") && !seen[$2, $3]++ {print !index(near, " " $1 " "), $1 == 0, $1}' |
    sort -k1,1n -k2,2n -k3,3n | cut -d' ' -f3
}

record_setup() {
  local device=$1 port=$2 cqrt=$3 sys=/sys/class/infiniband/$1 irq link
  show() { { grep -Hs . "$@" || true; } | grep . || echo "no ${1##*/}"; }
  try() {
    echo "\$ $*"
    if command -v "$1" >/dev/null; then "$@" 2>&1 || true; else echo "not installed"; fi
  }
  echo "## Host"
  try uname -a
  try lscpu
  show /proc/cmdline /sys/devices/system/cpu/cpu0/cpufreq/scaling_governor
  echo "locked memory: $(ulimit -l)"
  try ib_send_bw --version
  echo "## Adapter and firmware"
  show "$sys"/{hca_type,board_id,fw_ver,node_guid} "$sys"/device/{vendor,device}
  show "$sys"/device/{current,max}_link_{speed,width}
  try ibv_devinfo -v -d "$device"
  echo "## Link"
  show "$sys/ports/$port"/{link_layer,state,phys_state,rate}
  link=$(ip -o address show to "$4" | awk '{print $2; exit}')
  try ip -d address show dev "$link"
  try ethtool --show-pause "$link"
  echo "## NUMA"
  show "$sys"/device/{numa_node,local_cpulist} /sys/devices/system/node/node*/cpulist
  echo "## Interrupts"
  echo "irqbalance: $(grep -qsx irqbalance /proc/[0-9]*/comm && echo running || echo not running)"
  for irq in "$sys"/device/msi_irqs/*; do
    [[ -e $irq ]] || { echo "the device has none" && break; }
    irq=${irq##*/}
    echo "$irq $(awk -v irq="$irq:" '$1 == irq {print $NF}' /proc/interrupts)" \
      "CPUs $(cat "/proc/irq/$irq"/{effective,smp}_affinity_list 2>/dev/null | head -n 1)"
  done
  echo "## cqrt doctor"
  try "$cqrt" doctor
}

# serve COMMAND...: runs it until it ends or standard input does, so that no server outlives us.
serve() {
  "$@" </dev/null &
  local child=$! status=0
  { read -r || kill "$child"; } <&0 >/dev/null 2>&1 &
  local watcher=$!
  wait "$child" || status=$?
  kill "$watcher" 2>/dev/null
  return "$status"
}

listens_on() { [[ $(ss -Hltn "sport = $1") ]]; }

# plan_cores CQRT DEVICE CPU,CPU: prints the plan for a core on each, as JSON.
plan_cores() { "$1" plan --json --config <(echo "{device: '$2', cores: [{cpus: [$3]}]}"); }

# plan_list CQRT LIST: prints a plan with a core on each CPU of a list in any form that cqrt reads.
plan_list() { "$1" plan --json --config <(echo "{cores: [{cpus: '$2'}]}"); }

missing_commands() {
  local name
  for name; do command -v "$name" >/dev/null || printf '%s ' "$name"; done
}

functions=$(declare -f find_port expand_cpus choose_cpus record_setup serve listens_on plan_cores \
  plan_list missing_commands)
on_server() {
  local script="export LC_ALL=C; $functions; ${*@Q}"
  # Plain single quotes, since the server's login shell need not be bash.
  local quoted="'${script//\'/\'\\\'\'}'"
  if ((${#via[@]})); then "${via[@]}" "bash -c $quoted"; else bash -c "$script"; fi
}

needed=("$cqrt" ib_send_bw ip ss lscpu taskset)
absent=$(missing_commands "${needed[@]}" jq)
[[ -z $absent ]] ||
  die "this host lacks ${absent% }. Install perftest, iproute2 and jq; tools/run builds cqrt"
absent=$(on_server missing_commands "${needed[@]}" </dev/null) || die "--via cannot run a command"
[[ -z $absent ]] || die "the server lacks ${absent% }. Install perftest and iproute2, and copy cqrt"

read -r server_device server_port server_gid < <(on_server find_port "$server" </dev/null) ||
  die "no RDMA interface of the server has the address $server; for another host, give --via"
client=$(ip -o route get "$server" | sed -n 's/.* src \([^ ]*\).*/\1/p')
read -r device port gid < <(find_port "$client") ||
  die "the route to $server does not leave through an RDMA interface"

if [[ ${option[cpus]} ]]; then
  plan=$(plan_list "$cqrt" "${option[cpus]}") || bad_usage "--cpus does not fit this host"
  mapfile -t cpus < <(jq '.cores[].cpu' <<<"$plan")
else
  mapfile -t cpus < <(choose_cpus "$device")
fi
if [[ ${option[server-cpus]} ]]; then
  plan=$(on_server plan_list "$cqrt" "${option[server-cpus]}" </dev/null) ||
    bad_usage "--server-cpus does not fit the server"
  mapfile -t server_cpus < <(jq '.cores[].cpu' <<<"$plan")
else
  mapfile -t server_cpus < <(on_server choose_cpus "$server_device" </dev/null)
fi
if [[ $client == "$server" ]]; then
  # One host: the ends must not share a CPU.
  if [[ ${option[server-cpus]} ]]; then
    mapfile -t cpus < <(printf '%s\n' "${cpus[@]}" | grep -vxFf <(printf '%s\n' "${server_cpus[@]}"))
  else
    [[ ${option[cpus]} ]] || cpus=("${cpus[@]:0:${#cpus[@]}/2}")
    mapfile -t server_cpus < <(printf '%s\n' "${server_cpus[@]}" | grep -vxFf <(printf '%s\n' "${cpus[@]}"))
  fi
fi

mkdir -p -- "$out/logs"
record_setup "$device" "$port" "$cqrt" "$client" >"$out/client.txt"
if [[ $client == "$server" ]]; then
  echo "The same host as the client." >"$out/server.txt"
else
  on_server record_setup "$server_device" "$server_port" "$cqrt" "$server" </dev/null >"$out/server.txt"
fi
say "client $device, CPUs ${cpus[*]}; server $server_device, CPUs ${server_cpus[*]}; writing to $out"

join() { local IFS=,; echo "$*"; }

# With events, each perftest process gets the completion vector that cqrt would take on its CPU.
declare -A vectors=() server_vectors=()
if [[ ${option[modes]} == *events* ]]; then
  listing='.cores[] | "\(.cpu) \(.vector // 0)"'
  while read -r cpu vector; do vectors[$cpu]=$vector; done < <(
    plan_cores "$cqrt" "$device" "$(join "${cpus[@]}")" | jq --raw-output "$listing")
  while read -r cpu vector; do server_vectors[$cpu]=$vector; done < <(
    on_server plan_cores "$cqrt" "$server_device" "$(join "${server_cpus[@]}")" </dev/null |
      jq --raw-output "$listing")
  ((${#vectors[@]} && ${#server_vectors[@]})) || die "cqrt cannot plan cores on these CPUs"
fi

# Servers read this pipe, whose only writer is this script and its clients.
# It is not in $out, whose file system may have no pipes.
private=$(mktemp -d)
trap 'rm -rf -- "$private"' EXIT
mkfifo "$private/lifeline"
run_limit=$((option[seconds] + 300))
children=()

# start_server LOG COMMAND...
start_server() {
  (
    exec {lifeline}>&-
    on_server serve "${@:2}"
  ) <"$private/lifeline" >"$1" 2>&1 &
  children+=($!)
}

# await_server INDEX COMMAND...: until the command succeeds. Fails if that server ends first.
await_server() {
  local deadline=$((SECONDS + 120))
  until "${@:2}" </dev/null; do
    ((SECONDS < deadline)) && kill -0 "${children[$1]}" 2>/dev/null || return
    sleep 0.1
  done
}

# measure TOOL: prints one figure for the current case, in Mpps or microseconds.
measure() {
  local status=0 child lifeline
  exec {lifeline}<>"$private/lifeline"
  "run_$1" || status=$?
  ((status == 0)) || exec {lifeline}>&-
  for child in "${children[@]}"; do wait "$child" || status=$?; done
  return "$status"
}

# perftest gives no figure, or an infinite one, if it is preempted while it calibrates its clock.
measure_with_retries() {
  local attempt value
  for attempt in {1..8}; do
    if value=$(measure "$1") && [[ $value == [0-9]* ]]; then
      echo "$value"
      return
    fi
    [[ $value == *inf* || $value == *nan* ]] || grep -qs 'Correlation coefficient' "$log".* || break
    say "perftest could not calibrate its clock (attempt $attempt of 8)"
  done
  return 1
}

# One process for each core, since perftest has one thread. Their rates are added up.
run_perftest() {
  local core clients=() status=0 interrupts=() here=(-d "$device" -i "$port") there=(-d "$server_device" -i "$server_port")
  local flags=(-F "${settings[@]}")
  [[ $gid == - ]] || here+=(-x "$gid") there+=(-x "$server_gid")
  [[ $test == *_lat ]] || flags+=(-N -q "$qps")
  [[ ${settings[*]} != *-D* ]] || flags+=(-f 0)
  [[ -z ${option[tos]} ]] || flags+=("--tclass=${option[tos]}")
  for ((core = 0; core < cores; core++)); do
    [[ $mode == poll ]] || interrupts=(-X "${server_vectors[${server_cpus[core]}]}")
    start_server "$log.server$core" taskset -c "${server_cpus[core]}" \
      timeout "$run_limit" "ib_$test" "${there[@]}" "${interrupts[@]}" -p $((option[port] + core)) "${flags[@]}"
  done
  for ((core = 0; core < cores; core++)); do
    await_server "$core" on_server listens_on $((option[port] + core)) || return
  done
  for ((core = 0; core < cores; core++)); do
    [[ $mode == poll ]] || interrupts=(-X "${vectors[${cpus[core]}]}")
    taskset -c "${cpus[core]}" timeout "$run_limit" "ib_$test" "${here[@]}" "${interrupts[@]}" \
      -p $((option[port] + core)) "${flags[@]}" "$server" >"$log.client$core" 2>&1 {lifeline}>&- &
    clients+=($!)
  done
  for core in "${clients[@]}"; do wait "$core" || status=$?; done
  ((status == 0)) || return "$status"
  # The fifth column is MsgRate[Mpps] or t_typical[usec].
  awk -v size="$size" -v cores="$cores" '$1 == size && NF >= 5 {sum += $5; rows++}
    END {if (rows != cores || sum <= 0) exit 1; print sum}' "$log".client*
}

# run_cqrt [FLAG...]: the flags are for both ends.
run_cqrt() {
  local flags=("${settings[@]}" --cores "$cores" -q $((qps * cores)) --timeout 60 "$@")
  [[ -z ${option[tos]} ]] || flags+=(-T "${option[tos]}")
  start_server "$log.server" taskset -c "$(join "${server_cpus[@]:0:cores}")" timeout "$run_limit" \
    "$cqrt" bench --listen --bind "$server" -p "${option[port]}" --max-qps $((qps * cores)) \
    --max-memory $((qps * cores * (size / 524288 + 2))) --timeout 60 "$@"
  await_server 0 grep -qs 'listening on' "$log.server" || return
  taskset -c "$(join "${cpus[@]:0:cores}")" timeout "$run_limit" "$cqrt" bench --connect "$server" \
    -p "${option[port]}" "$test" "${flags[@]}" "${adopted[@]}" --json >"$log.json" 2>"$log.client" \
    {lifeline}>&- || return
  jq -e '.results[0] | .mpps // .p50_us' "$log.json"
}

run_entries() { run_cqrt --entries; }

# How the ends of the last run of `entries` read their completions.
way_of_reading() {
  case $(grep -lF 'read its entries in place' "$log.json" "$log.server" | wc -l) in
    2) echo in-place ;;
    1) echo mixed ;;
    *) echo copies ;;
  esac
}

# perftest connects without rdma_cm, though on the GID that rdma_cm would choose, and it may post
# through ibv_wr_*. No flag removes those differences.
# The flags that both tools take.
choose_settings() {
  local messages=$((option[iters] < (16 << 30) / size ? option[iters] : (16 << 30) / size))
  settings=(-s "$size")
  [[ $mode == poll ]] || settings+=(-e)
  [[ $test != send_* ]] || settings+=(-r 512)
  if [[ $test == *_lat ]]; then
    # Before 23.07, ib_send_lat -e can take a receive's event for its send's. It then overruns its
    # default send CQ of one entry, and hangs.
    settings+=(-n "${option[pings]}" -t 128 -Q 1)
    return
  fi
  # An old perftest also hangs if one event stands for more than 16 completions.
  if ((size > 8192)) && [[ $mode == poll ]]; then settings+=(-Q 1); else settings+=(-Q 100); fi
  settings+=(-t 128 -l 1)
  # perftest refuses a duration together with events.
  if [[ $mode == poll ]] && ((option[seconds] > 0)); then
    settings+=(-D "${option[seconds]}")
  else
    settings+=(-n $(((messages / qps + 99) / 100 * 100 + (messages < qps ? 100 : 0))))
  fi
}

# perftest goes first, and cqrt adopts what it chose for this device. Then they take turns to lead.
run_case() {
  local settings adopted=() repeat tools tool log value reading
  choose_settings
  for ((repeat = 1; repeat <= option[repeats]; repeat++)); do
    if ((repeat % 2)); then tools=(perftest cqrt entries); else tools=(entries cqrt perftest); fi
    for tool in "${tools[@]}"; do
      [[ $tool != entries ]] || $with_entries || continue
      log=$out/logs/$test-$mode-c$cores-q$qps-s$size-$tool-$repeat
      if ! value=$(measure_with_retries "$tool"); then
        say "FAILED: see $log.*"
        value=failed failures=$((failures + 1))
      fi
      printf '%s\t' "$test" "$mode" "$cores" "$qps" "$size" "$tool" "$repeat" >>"$out/runs.tsv"
      reading=-
      [[ $tool != entries || $value == failed ]] || reading=$(way_of_reading)
      printf '%s\t%s\n' "$value" "$reading" >>"$out/runs.tsv"
      [[ $tool$repeat != perftest1 || $value == failed ]] || mapfile -t adopted < <(
        sed -n -e 's/.*Max inline data *: \([0-9]*\).*/-I\n\1/p' \
          -e 's/.*Outstand reads *: \([0-9]*\).*/-o\n\1/p' "$log.client0")
    done
  done
}

summarise() {
  jq --raw-input --null-input --raw-output --argjson with_entries "$with_entries" '
    def rounded: if . == 0 then 0 else (3 - (log10 | floor)) as $digits | pow(10; $digits) as $scale
      | (. * $scale | round) / $scale end;
    def median: sort | (.[(length - 1) / 2 | floor] + .[length / 2 | floor]) / 2;
    def cells: if . == [] then ["failed", "-"]
      else [(median | rounded), "\(min | rounded)..\(max | rounded)"] end;
    def values($tool): map(select(.[5] == $tool and .[7] != "failed") | .[7] | tonumber);
    def verdict($ours; $theirs; $latency):
      if ($ours | length) < 2 or ($theirs | length) < 2 then "-"
      elif ($ours | min) <= ($theirs | max) and ($theirs | min) <= ($ours | max) then "level"
      elif (($ours | min) > ($theirs | max)) != $latency then "ahead" else "behind" end;
    def comparison($ours; $theirs; $latency):
      [if $ours == [] or $theirs == [] then "-"
       else (($ours | median) / ($theirs | median) * 100 | round) / 100 end,
       verdict($ours; $theirs; $latency)];
    def reading: map(.[8] | select(. != "-")) | unique
      | if length > 1 then "mixed" else .[0] // "-" end;
    def if_entries(more): if $with_entries then more else [] end;
    [inputs | split("\t")][1:] as $runs
    | ["test", "mode", "cores", "qps/core", "bytes", "unit", "perftest", "range", "cqrt", "range",
       "ratio", "verdict"] + if_entries(["entries", "range", "to cqrt", "verdict", "read"]),
      ($runs[] | select(.[5:7] == ["perftest", "1"]) | .[:5] as $case
        | [$runs[] | select(.[:5] == $case)] | values("cqrt") as $ours | values("perftest") as $theirs
        | ($case[0] | endswith("_lat")) as $latency
        | $case + [if $latency then "us" else "Mpps" end] + ($theirs | cells) + ($ours | cells)
          + comparison($ours; $theirs; $latency)
          + if_entries(values("entries") as $entries
              | ($entries | cells) + comparison($entries; $ours; $latency) + [reading]))
    | @tsv' "$out/runs.tsv" | tee "$out/summary.tsv" | awk -F'\t' '
    {for (i = 1; i <= NF; i++) {cell[NR, i] = $i; if (length($i) > width[i]) width[i] = length($i)}}
    END {for (row = 1; row <= NR; row++) for (i = 1; i <= NF; i++)
      printf(i < NF ? "%-" width[i] "s  " : "%s\n", cell[row, i])}'
}

# The cases, a line each. Latency has one core and one QP, since perftest's has.
list_cases() {
  local test mode cores qps size
  for test in ${option[tests]//,/ }; do for mode in ${option[modes]//,/ }; do
    # ib_write_bw takes no -e.
    [[ $test$mode != write_bwevents ]] || continue
    for cores in ${option[cores]//,/ }; do for qps in ${option[qps]//,/ }; do
      [[ $test != *_lat ]] || cores=1 qps=1
      for size in ${option[sizes]//,/ }; do echo "$test $mode $cores $qps $size"; done
    done; done
  done; done | awk '!seen[$0]++'
}

printf 'test\tmode\tcores\tqps_per_core\tbytes\ttool\trepeat\tvalue\tread\n' >"$out/runs.tsv"
mapfile -t cases < <(list_cases)
failures=0 measured=0
for index in "${!cases[@]}"; do
  read -r test mode cores qps size <<<"${cases[index]}"
  title="$((index + 1))/${#cases[@]} $test $mode cores=$cores qps=$qps size=$size"
  if ((cores > ${#cpus[@]} || cores > ${#server_cpus[@]})); then
    say "$title: skipped, since an end has too few CPUs"
    continue
  fi
  say "$title"
  run_case
  measured=$((measured + 1))
done
((measured > 0)) || die "no case could run with these options and CPUs"
summarise
((failures == 0)) || die "$failures runs failed"
