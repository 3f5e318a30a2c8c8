#!/usr/bin/env bash
# Measures one manager and one agent, with durability on, against this machine's own floor.
# Each figure is a ratio of medians from turns taken in one sitting.
#
# Usage: bench/node.sh [HEDDLE]    (builds heddle if none is given; cgroups need the right to write them)
# With PEER='srun true', that command takes turns with `heddle run -- true` too.
source "$(dirname "$0")/daemons.sh"
tasks=2000 rounds=${ROUNDS:-5} runs=100 idle_seconds=${IDLE_SECONDS:-30}
read -ra peer <<< "${PEER:-}"

ready() { "$heddle" nodes | grep -qw ready; }
start() {
  dir=$work/$1
  mkdir "$dir"
  export HEDDLE_CONFIG=$dir/manager/admin.yaml
  daemon manager "$dir/manager" --listen 127.0.0.1:0
  await "$heddle" nodes
  daemon agent "$dir/agent" --join-file "$dir/manager/join-token" --cpu 64 --isolation "$1"
  await ready
}

# timed FILE COMMAND... appends the command's microseconds to the file.
timed() {
  local file=$dir/$1 began=${EPOCHREALTIME/./}
  "${@:2}" > /dev/null
  echo $((${EPOCHREALTIME/./} - began)) >> "$file"
}
median() { sort -n "$dir/$1" | awk '{ v[NR] = $1 } END { print v[int((NR + 1) / 2)] }'; }
floor() { seq $tasks | xargs -P64 -n1 true; }

speed() {
  for ((i = 0; i < rounds; i++)); do
    timed xargs floor
    timed array "$heddle" run --array "1-$tasks" -- true < /dev/null
  done
  for ((i = 0; i < runs; i++)); do
    timed version "$heddle" version
    timed run "$heddle" run -- true < /dev/null
    ((${#peer[@]} == 0)) || timed peer "${peer[@]}" < /dev/null
  done
  awk -v n=$tasks -v x="$(median xargs)" -v a="$(median array)" -v v="$(median version)" -v r="$(median run)" 'BEGIN {
    printf "  array of %d: %.0f tasks/s; xargs: %.0f; ratio %.0f%%\n", n, n * 1e6 / a, n * 1e6 / x, 100 * x / a
    printf "  heddle run -- true: %.1f ms; heddle version: %.1f ms; ratio %.2f\n", r / 1e3, v / 1e3, r / v }'
  ((${#peer[@]} == 0)) || awk -v name="$PEER" -v p="$(median peer)" -v r="$(median run)" 'BEGIN { printf "  %s: %.1f ms; ratio %.2f\n", name, p / 1e3, r / p }'
}

idle() {
  local agent=${daemons[1]} pids before
  pids="$agent $(cat /proc/"$agent"/task/*/children)"
  nanoseconds() { for pid in $pids; do cat /proc/"$pid"/task/*/schedstat; done | awk '{ s += $1 } END { printf "%.0f", s }'; }
  before=$(nanoseconds)
  sleep "$idle_seconds"
  for pid in $pids; do cat /proc/"$pid"/smaps_rollup; done | awk -v ns=$(($(nanoseconds) - before)) -v s="$idle_seconds" '
    $1 == "Pss:" { kb += $2 }
    END { printf "  idle agent and keeper, after that work: %.1f MB (PSS), %.3f%% of a core\n", kb * 1024 / 1e6, ns / s / 1e7 }'
}

for isolation in none cgroup; do
  echo "--isolation $isolation"
  start $isolation
  speed
  idle
  stop
done
