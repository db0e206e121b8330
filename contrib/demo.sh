#!/usr/bin/env bash
# From nothing to a proof that Filecoin's verifier accepts, on the CPU. `make demo` runs it.
# Usage: demo.sh BINARY FOLDER. The test parameters stay in FOLDER for the next run.
set -euo pipefail
outrigger=${1:?the outrigger binary}
params=${2:?a folder to work in}/params
scratch=$(mktemp -d)
socket=$scratch/socket
daemon=

finish() {
  local status=$?
  if [ -n "$daemon" ]; then
    [ "$status" = 0 ] || cat "$scratch/log" >&2
    kill "$daemon" 2>/dev/null || true
  fi
  rm -rf "$scratch"
}
trap finish EXIT

step() { printf '\n== %s\n' "$1"; }

step "1/5 Test parameters (insecure, 1.1 GB)"
if compgen -G "$params/*.vk" >/dev/null; then
  echo "kept from the last run, in $params"
else
  "$outrigger" dev params --circuit porep-2k --out "$params"
fi

step "2/5 A 2 KiB sector, sealed by Filecoin's own code"
"$outrigger" dev request --circuit porep-2k --seed "$RANDOM" --sealed --out "$scratch/request.json"

step "3/5 The daemon"
"$outrigger" serve --config /dev/null --listen "unix://$socket" --param-cache "$params" \
  --backend cpu --allow-test-params 2>"$scratch/log" &
daemon=$!
until [ -S "$socket" ]; do
  kill -0 "$daemon" 2>/dev/null
  sleep 0.1
done
echo "listening on unix://$socket"

step "4/5 The proof"
"$outrigger" prove "$scratch/request.json" --miner 1000 --connect "unix://$socket" | tee "$scratch/proof"

step "5/5 The verdict"
"$outrigger" dev verify "$scratch/request.json" --miner 1000 --proof "$scratch/proof" --param-cache "$params"
