#!/usr/bin/env bash
# Fuzzes one parser, on stable Rust. An input that fails lands in testdata/fuzz/TARGET, where `make test` replays it.
# Usage: run.sh request|parameters|frames SECONDS [libFuzzer's flags]
set -euo pipefail

# Cargo also calls this in rustc's place, for our crates only. The dependencies' builds are thus reused,
# and their generic code, which is most of serde's, is still instrumented.
if [ -n "${FUZZ_TARGET:-}" ]; then
  [[ " $* " == *" --crate-name outrigger"* ]] || exec "$@"
  exec "$@" -Copt-level=1 -Coverflow-checks -Cdebug-assertions -Cpasses=sancov-module \
    -Cllvm-args=-sanitizer-coverage-{level=4,inline-8bit-counters,pc-table,trace-compares}
fi

if [[ ! ${1:-} =~ ^(request|parameters|frames)$ || ! ${2:-} =~ ^[0-9]+$ ]]; then
  echo "usage: run.sh request|parameters|frames SECONDS" >&2
  exit 2
fi
cd "$(dirname "$0")/.."
target=${CARGO_TARGET_DIR:-target}
export FUZZ_TARGET=$1 FUZZ_CORPUS=$target/fuzz/$1
mkdir -p "$FUZZ_CORPUS" "testdata/fuzz/$1"
OUTRIGGER_CUDA=off RUSTC_WORKSPACE_WRAPPER=$PWD/fuzz/run.sh cargo build --release --locked -p outrigger-fuzz --features link
exec "$target/release/outrigger-fuzz" "$FUZZ_CORPUS" -artifact_prefix="testdata/fuzz/$1/" -max_total_time="$2" -timeout=20 "${@:3}"
