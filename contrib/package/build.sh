#!/usr/bin/env bash
# Builds the binary for the packages, and prints its path. Zig links it against glibc 2.35, Ubuntu 22.04's, whatever this
# machine has.
# Usage: build.sh TARGET_FOLDER [12|13]. Without a CUDA version it uses the nvcc that `make sidecar` would.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
target=$(realpath -m "${1:?the target folder of cargo}") cuda=${2:-}
glibc=2.35 triple=$(uname -m)-unknown-linux-gnu zig=$target/zig-0.15.2
cd "$here/../.."

if [ -n "$cuda" ]; then
  NVCC=$("$here/toolkit.sh" "$cuda" "$target")
  export NVCC
fi
[ -x "$zig/bin/cargo-zigbuild" ] || python3 -m pip install -q --target "$zig" cargo-zigbuild==0.24.1 ziglang==0.15.2 >&2
commit=$(git describe --always --dirty 2>/dev/null || true)
PYTHONPATH=$zig OUTRIGGER_CUDA=required OUTRIGGER_COMMIT=$commit \
  "$zig/bin/cargo-zigbuild" zigbuild --release --locked --target-dir "$target" --target "$triple.$glibc" >&2

binary=$target/$triple/release/outrigger
needed=$(objdump -p "$binary" | grep -o 'GLIBC_[0-9][0-9.]*' | sort -V | tail -1)
if ! printf '%s\n' "$needed" "GLIBC_$glibc" | sort -C -V; then
  echo "$binary needs $needed, which is newer than $glibc" >&2
  exit 1
fi
echo "$binary"
