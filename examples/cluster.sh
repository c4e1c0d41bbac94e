#!/usr/bin/env bash
# Runs a cluster of three nodes on this machine until Ctrl-C.
#
#   examples/cluster.sh [option for each `leveret serve`, such as --config FILE]...
#
# LEVERET  The program. By default it is built from this repository.
# PORT     The first node's AMQP port, 5672 by default. The others have the next two. HTTP is
#          10000 ports up, metrics 10020, and the cluster's own traffic 20000.
# DATA     Keeps the data and the logs. By default they are deleted at the end.
set -euo pipefail

port=${PORT:-5672}
ports=("$port" $((port + 1)) $((port + 2)))
if [[ -z ${LEVERET:-} ]]; then
  root=$(dirname "$0")/..
  cargo build --release --manifest-path "$root/Cargo.toml" --bin leveret
  LEVERET=${CARGO_TARGET_DIR:-$root/target}/release/leveret
fi
data=${DATA:-$(mktemp -d)}
nodes=()

# It fails unless every node stops cleanly.
# shellcheck disable=SC2317  # The trap calls it.
stop() {
  local status=$? node
  trap '' INT TERM
  for node in ${nodes[@]+"${nodes[@]}"}; do kill -TERM "$node" 2>/dev/null || true; done
  for node in ${nodes[@]+"${nodes[@]}"}; do wait "$node" || status=1; done
  [[ -n ${DATA:-} ]] || rm -rf "$data"
  exit "$status"
}
trap stop EXIT
trap 'exit 0' INT TERM

mkdir -p "$data"
[[ -f $data/secret ]] || (umask 077 && head -c 32 /dev/urandom | base64 >"$data/secret")
peers=$(for port in "${ports[@]}"; do echo "127.0.0.1:$((port + 20000))"; done | paste -sd, -)

for port in "${ports[@]}"; do
  "$LEVERET" serve --data-dir "$data/$port" \
    --amqp "127.0.0.1:$port" --http "127.0.0.1:$((port + 10000))" \
    --cluster-listen "127.0.0.1:$((port + 20000))" --peers "$peers" \
    --cluster-secret-file "$data/secret" "$@" 2>"$data/$port.log" &
  nodes+=($!)
done

for index in 0 1 2; do
  port=${ports[index]}
  url=http://127.0.0.1:$((port + 10000))
  until "$LEVERET" ctl --url "$url" --timeout 1 await_startup >/dev/null 2>&1; do
    for node in "${nodes[@]}"; do
      kill -0 "$node" 2>/dev/null || { tail -n 3 "$data"/*.log >&2 && exit 1; }
    done
  done
  echo "amqp://guest:guest@127.0.0.1:$port  $url  pid ${nodes[index]}  log $data/$port.log"
done
echo "The cluster is ready. Kill a node to see the others carry on, or press Ctrl-C to stop."
wait
