#!/usr/bin/env bash
# Times the web view's pages on the cluster of `heddle bench scale`: 5,000 nodes, 100,000 running tasks and 100,000 pending jobs.
#
# Usage: bench/ui.sh [HEDDLE]    (builds heddle if none is given; needs curl)
source "$(dirname "$0")/daemons.sh"
"$heddle" bench scale --hold > "$work/config" &
daemons+=($!)
until [[ -s $work/config ]]; do kill -0 $!; sleep 1; done
"$heddle" ui --config "$(cat "$work/config")" > "$work/links" 2> /dev/null &
daemons+=($!)
await test -s "$work/links"
link=$(head -n 1 "$work/links")
get() { curl --silent --fail --cookie "$work/cookies" --cookie-jar "$work/cookies" --output /dev/null "$@"; }
get "$link"
for page in "" "?q=ready&shade=used-mem" queues jobs "jobs?state=running" "jobs?q=no-such-job" "job?id=1" "job?id=100000" partners; do
  for _ in {1..9}; do get --write-out '%{time_total} %{size_download}\n' "${link%\?*}$page"; done |
    sort -n | awk -v page="/$page" 'NR == 5 { printf "%-26s %5.0f ms %5.0f kB\n", page, 1000 * $1, $2 / 1000 }'
done
