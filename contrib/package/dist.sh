#!/usr/bin/env bash
# Makes a tarball and a .deb of a binary. `make dist` runs it.
# Usage: dist.sh BINARY FOLDER
set -euo pipefail
umask 022
binary=${1:?the outrigger binary} out=${2:?a folder for the packages}
here=$(cd "$(dirname "$0")" && pwd)
if ! command -v dpkg-deb >/dev/null; then
  echo "the .deb needs dpkg-deb" >&2
  exit 1
fi
# "outrigger 0.1.0 for CUDA 13.2, commit 1a2b3c4" gives 0.1.0+cuda13.
version=$("$binary" --version | sed -E 's/^outrigger //; s/ for CUDA ([0-9]+).*/+cuda\1/; s/ .*//')
root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT
chmod 755 "$root"
mkdir -p "$out" "$root/DEBIAN"

"$here/install.sh" "$binary" "$root/usr"
strip "$root/usr/bin/outrigger"
gzip -9n "$root"/usr/share/man/man1/*
{
  echo "Outrigger is under the MIT or the Apache-2.0 licence, as you choose. The binary holds these crates:"
  cargo tree --manifest-path "$here/../../Cargo.toml" --locked --edges normal,no-proc-macro --prefix none \
    --format '{p}: {l}' | sed 's/ ([^)]*):/:/; s/ (\*)$//' | sort -u
} >"$root/usr/share/doc/outrigger/copyright"

name=outrigger-$version-linux-$(uname -m)
tar --create --gzip --file "$out/$name.tar.gz" --directory "$root" --sort=name --owner=root --group=root \
  --transform "s|^usr|$name|" usr

# Debian's zsh looks elsewhere under /usr.
mv "$root"/usr/share/zsh/{site-functions,vendor-completions}
install -Dm644 "$here/../systemd/needrestart.conf" "$root/etc/needrestart/conf.d/outrigger.conf"
echo /etc/needrestart/conf.d/outrigger.conf >"$root/DEBIAN/conffiles"
install -t "$root/DEBIAN" "$here"/{postinst,prerm,postrm}
glibc=$(objdump -p "$binary" | grep -o 'GLIBC_[0-9][0-9.]*' | sort -V | tail -1)
architecture=$(dpkg --print-architecture)
# The driver is no dependency: its package's name differs from host to host, and many have it from NVIDIA's installer.
cat >"$root/DEBIAN/control" <<EOF
Package: outrigger
Version: $version
Architecture: $architecture
Maintainer: The Outrigger project
Installed-Size: $(du -sk "$root/usr" | cut -f1)
Depends: libc6 (>= ${glibc#GLIBC_}), libgcc-s1, aria2, ca-certificates
Section: utils
Priority: optional
Description: Groth16 prover for Filecoin storage providers
 A daemon that makes PoRep, SnapDeals, WindowPoSt and WinningPoSt proofs for
 Curio on NVIDIA GPUs. It needs NVIDIA's driver.
EOF
deb=$out/outrigger_${version}_$architecture.deb
dpkg-deb --root-owner-group -Zxz -z1 --build "$root" "$deb" >/dev/null
printf '%s\n' "$out/$name.tar.gz" "$deb"
