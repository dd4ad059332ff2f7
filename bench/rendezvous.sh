#!/usr/bin/env bash
# Runs bench/rendezvous on all five stores, with servers of its own on loopback, and adds the number
# of requests that each server counted, which includes the renewals of the nodes' leases.
#
#   bench/rendezvous.sh [BUILD_DIRECTORY [NODES...]]      default: build 100 1000
set -euo pipefail

build=${1:-build}
sizes=("${@:2}")
((${#sizes[@]})) || sizes=(100 1000)
for program in "$build/bench/rendezvous" "$build/tools/farpoint" etcd redis-server redis-cli curl; do
  command -v "$program" >/dev/null || { echo "$0: $program is missing" >&2 && exit 1; }
done

ulimit -n "$(ulimit -Hn)" # One process holds the descriptors of all nodes.
unset FARPOINT_TOKEN
export no_proxy='*' NO_PROXY='*'
scratch=$(mktemp -d)
server=
stop() {
  [[ -z $server ]] || { kill "$server" && wait "$server"; } || true
  server=
}
trap 'stop; rm -rf "$scratch"' EXIT

free_port() {
  python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])'
}

# start READY_TEXT COMMAND...
start() {
  "${@:2}" >"$scratch/log" 2>&1 &
  server=$!
  for _ in {1..300}; do
    if grep -qs "$1" "$scratch/log"; then return; fi
    sleep 0.1
  done
  echo "$0: $2 did not start:" >&2
  cat "$scratch/log" >&2
  exit 1
}

requests() {
  case $store in
    http) curl -fsS "$url/v1/stats" | sed -E 's/.*"requests":([0-9]+).*/\1/' ;;
    # The other commands in Redis's table are those that the script runs.
    redis) redis-cli -p "$port" info commandstats |
      awk -F'[=,]' '/^cmdstat_(eval|script|psubscribe)/ { n += $2 } END { print n + 0 }' ;;
    etcd) curl -fsS "http://127.0.0.1:$port/metrics" |
      awk '/^grpc_server_started_total/ { n += $NF } END { print n + 0 }' ;;
  esac
}

for store in mem file http redis etcd; do
  port=$(free_port)
  url=$store://127.0.0.1:$port
  case $store in
    mem | file) url=$store://$scratch ;;
    http) start ready "$build/tools/farpoint" serve --listen "127.0.0.1:$port" ;;
    redis) start 'Ready to accept' redis-server --bind 127.0.0.1 --port "$port" --save '' ;;
    etcd)
      peer=http://127.0.0.1:$(free_port)
      start 'ready to serve' etcd --data-dir "$scratch/etcd" --initial-cluster "default=$peer" \
        --listen-peer-urls "$peer" --initial-advertise-peer-urls "$peer" \
        --{listen,advertise}-client-urls="http://127.0.0.1:$port"
      ;;
  esac
  echo "== $store"
  for size in "${sizes[@]}"; do
    before=$(requests)
    "$build/bench/rendezvous" --rendezvous "$url/job$size" --nodes "$size"
    [[ -z $server ]] || awk -v n=$(($(requests) - before)) -v size="$size" \
      'BEGIN { printf "  the server counted %d requests, %.2f per node\n", n, n / size }'
    "$build/bench/rendezvous" --rendezvous "$url/barrier$size" --nodes 0 --barrier "$size"
  done
  "$build/bench/rendezvous" --rendezvous "$url/wakes" --nodes 0 --wakes 200
  stop
done
