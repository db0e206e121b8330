#!/usr/bin/env bash
# Lays out the binary, the units, the manual, the examples and the sources that callers need. `make install` and
# `make dist` run it.
# Usage: install.sh BINARY PREFIX
set -euo pipefail
umask 022
binary=${1:?the outrigger binary} prefix=${2:?a prefix, like /usr/local}
source=$(cd "$(dirname "$0")/../.." && pwd)
docs=$prefix/share/doc/outrigger shared=$prefix/share/outrigger
if [ ! -x "$binary" ]; then
  echo "there is no $binary: run \`make sidecar\` first, as yourself" >&2
  exit 1
fi

install -D "$binary" "$prefix/bin/outrigger"
install -Dm644 -t "$prefix/lib/systemd/system" "$source"/contrib/systemd/outrigger.{service,socket}
install -Dm644 "$source/contrib/systemd/outrigger.sysusers" "$prefix/lib/sysusers.d/outrigger.conf"
install -Dm644 "$source/contrib/systemd/outrigger.tmpfiles" "$prefix/lib/tmpfiles.d/outrigger.conf"

"$binary" man "$prefix/share/man/man1"
"$binary" completions bash | install -Dm644 /dev/stdin "$prefix/share/bash-completion/completions/outrigger"
"$binary" completions fish | install -Dm644 /dev/stdin "$prefix/share/fish/vendor_completions.d/outrigger.fish"
"$binary" completions zsh | install -Dm644 /dev/stdin "$prefix/share/zsh/site-functions/_outrigger"

install -Dm644 -t "$docs" "$source"/{README.md,CHANGELOG.md,LICENSE-*}
install -Dm644 -t "$docs/docs" "$source"/docs/*
install -Dm644 -t "$docs/contrib" "$source"/contrib/{outrigger.toml,Containerfile}
# The manual links to these.
for file in contrib/systemd/needrestart.conf go/example_test.go rust/rpc/cuzk/proving.proto testdata/frames.hex; do
  install -Dm644 "$source/$file" "$docs/$file"
done
install -D -t "$docs/contrib" "$source/contrib/make-certificates.sh"
install -Dm644 -t "$docs/contrib/monitoring" "$source"/contrib/monitoring/{alerts.yml,dashboard.json}

# The patch and the Go package lie as in the checkout, since apply.sh finds the package and the licences from its own
# place. It copies every Go file that it finds, so none of an earlier version may stay.
rm -rf "$shared"/{go,contrib/curio}
while IFS= read -r file; do
  install -Dm644 "$source/$file" "$shared/$file"
done < <(cd "$source" && find go contrib/curio -type f \( -name '*.go' -o -name 'go.*' -o -name '*.patch' \) \
  ! -name '*_test.go' ! -path '*/testdata/*')
install -t "$shared/contrib/curio" "$source/contrib/curio/apply.sh"
install -m644 -t "$shared" "$source"/LICENSE-* "$source/rust/rpc/cuzk/proving.proto"
