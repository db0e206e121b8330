#!/usr/bin/env bash
# Patches a checkout of Curio v1.28.4 to use Outrigger. docs/curio.md says what that changes.
# Usage: apply.sh CURIO_FOLDER
set -euo pipefail
version=v1.28.4
here=$(cd "$(dirname "$0")" && pwd)

fail() {
  printf 'apply.sh: %s\n' "$1" >&2
  exit 1
}

[ $# = 1 ] || fail "usage: apply.sh CURIO_FOLDER"
cd -- "$1" 2>/dev/null || fail "$1 is not a folder"
[[ -f go.mod && -d lib/cuzk ]] || fail "$PWD is not a checkout of Curio $version"
[ ! -e extern/outrigger ] || fail "$PWD is patched already: it has extern/outrigger. Nothing was changed"

# The patch has no context, so on any other text its lines would land in the wrong places.
sha256sum --check --quiet "$here/$version.sha256" >&2 ||
  fail "those files are not as in Curio $version (check out that tag, unchanged and with LF line ends). Nothing was changed"

# Inside some other repository, git would take the paths from that one's root and skip them all.
GIT_CEILING_DIRECTORIES=$(dirname "$(pwd -P)") git apply --unidiff-zero "$here/$version.patch" ||
  fail "the patch does not apply. Nothing was changed"

# A copy keeps Curio's tree whole, for builds elsewhere.
mkdir -p extern/outrigger
tar -C "$here/../../go" --exclude='*_test.go' --exclude=testdata -cf - . | tar -C extern/outrigger -xf -
cp "$here"/../../LICENSE-* extern/outrigger/
echo "Patched $PWD. Build Curio as usual, then set Address under [Outrigger]."
