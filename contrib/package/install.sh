#!/usr/bin/env bash
# Lays out the binary, the units, the manual and the examples. `make install` and `make dist` run it.
# Usage: install.sh BINARY PREFIX
set -euo pipefail
umask 022
binary=${1:?the outrigger binary} prefix=${2:?a prefix, like /usr/local}
source=$(cd "$(dirname "$0")/../.." && pwd)
docs=$prefix/share/doc/outrigger
if [ ! -x "$binary" ]; then
  echo "there is no $binary: run \`make sidecar\` first, as yourself" >&2
  exit 1
fi

install -D "$binary" "$prefix/bin/outrigger"
install -Dm644 -t "$prefix/lib/systemd/system" "$source"/contrib/systemd/outrigger.{service,socket}
install -Dm644 "$source/contrib/systemd/outrigger.sysusers" "$prefix/lib/sysusers.d/outrigger.conf"

"$binary" man "$prefix/share/man/man1"
"$binary" completions bash | install -Dm644 /dev/stdin "$prefix/share/bash-completion/completions/outrigger"
"$binary" completions fish | install -Dm644 /dev/stdin "$prefix/share/fish/vendor_completions.d/outrigger.fish"
"$binary" completions zsh | install -Dm644 /dev/stdin "$prefix/share/zsh/site-functions/_outrigger"

install -Dm644 -t "$docs" "$source"/{README.md,LICENSE-*}
install -Dm644 -t "$docs/docs" "$source"/docs/*
install -Dm644 -t "$docs/contrib" "$source/contrib/outrigger.toml"
install -D -t "$docs/contrib" "$source/contrib/make-certificates.sh"
install -Dm644 -t "$docs/contrib/monitoring" "$source"/contrib/monitoring/{alerts.yml,dashboard.json}
