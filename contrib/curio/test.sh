#!/usr/bin/env bash
# Checks the patch and apply.sh without Curio, on made-up files of the same names. `make test` runs it.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

fail() {
  echo "contrib/curio: $1" >&2
  exit 1
}

! grep -vE '^(diff --git |new file mode |--- (a/|/dev/null)|\+|@@ -[0-9]+,0 \+[0-9,]+ @@$)' "$here"/*.patch ||
  fail "the patch must only add lines, and quote none of Curio's"
diff <(sed -n 's|^--- a/||p' "$here"/*.patch) <(cut -c67- "$here"/*.sha256) ||
  fail "every file that the patch inserts into needs its hash"

# The tree lies inside another repository, where a careless `git apply` does nothing.
git init --quiet "$scratch"
mkdir -p "$scratch/outrigger/contrib" "$scratch/my curio"
cp -r "$here/../../go" "$here"/../../LICENSE-* "$scratch/outrigger/"
cp -r "$here" "$scratch/outrigger/contrib/"
apply=$scratch/outrigger/contrib/curio/apply.sh
cd "$scratch/my curio"
mapfile -t files < <(cut -c67- "$here"/*.sha256)
for file in "${files[@]}"; do
  mkdir -p "$(dirname "$file")"
  seq 2000 >"$file"
done

refuses() {
  local before complaint
  before=$(find . -type f -exec sha256sum {} +)
  if complaint=$("$apply" . 2>&1) || [[ $complaint != *"$1"* ]]; then
    fail "apply.sh did not refuse with \"$1\": $complaint"
  fi
  [ "$before" = "$(find . -type f -exec sha256sum {} +)" ] || fail "apply.sh refused, but changed the tree"
}

refuses "not as in Curio"
sha256sum "${files[@]}" >"$(echo "$scratch"/outrigger/contrib/curio/*.sha256)"
"$apply" . >/dev/null
grep -q '^replace outrigger' go.mod || fail "go.mod was not patched"
[ -z "$(gofmt -l lib/cuzk/outrigger.go cmd/curio/tasks/outrigger.go 2>&1)" ] || fail "the new files fail gofmt"
(cd extern/outrigger && go vet ./...) || fail "the package's copy does not build"
refuses "patched already"
echo "contrib/curio: ok"
