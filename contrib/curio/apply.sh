#!/usr/bin/env bash
# Patches a checkout of Curio to use Outrigger, or undoes that. docs/curio.md says what it changes.
# Usage: apply.sh [--undo] CURIO_FOLDER
set -euo pipefail
here=$(dirname "$(readlink -f "$0")")
if ! command -v go >/dev/null; then
  echo "apply.sh: it needs Go on the path, as building Curio does. Nothing was changed" >&2
  exit 1
fi
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# The settings for building Curio, perhaps for another machine, are not meant for the patcher.
env -u GOOS -u GOARCH GOWORK=off GOFLAGS=-buildvcs=false CGO_ENABLED=0 go -C "$here" build -o "$scratch/patcher" ./patcher
"$scratch/patcher" "$here/../.." "$@"
