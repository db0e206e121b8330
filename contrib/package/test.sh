#!/usr/bin/env bash
# Checks what is shipped, outside the checkout: both packages, the units, the manual, the patch and the alert rules.
# Usage: test.sh BINARY. `make test` runs it.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

fail() {
  echo "contrib/package: $1" >&2
  exit 1
}

has() {
  command -v "$1" >/dev/null && return
  echo "contrib/package: skipped what needs $1"
  return 1
}

has dpkg-deb || exit 0
"$here/dist.sh" "${1:?the outrigger binary}" "$scratch" >/dev/null
cd "$scratch"
dpkg-deb --extract ./*.deb deb
mkdir tarball
tar --extract --file ./*.tar.gz --directory tarball --strip-components=1
cmp deb/usr/bin/outrigger tarball/bin/outrigger || fail "the packages have different binaries"
! objdump -p deb/usr/bin/outrigger | grep NEEDED | grep -vE ' (libc|libm|libgcc_s|ld-linux.*)\.so' ||
  fail "the binary needs a library that the .deb does not depend on"
[[ $(deb/usr/bin/outrigger demo --circuit wpost-2k --backend cpu 2>&1) == *"verifier accepts"* ]] || fail "the demo fails"

[[ $(zcat tarball/share/man/man1/outrigger-doctor.1.gz) == *'param\-cache'* ]] || fail "a man page lacks a flag"
# shellcheck disable=SC2016 # The inner shell expands it.
offered=$(bash -c '. "$0"; COMP_WORDS=(outrigger doc) COMP_CWORD=1; _outrigger outrigger doc outrigger; echo "${COMPREPLY[@]}"' \
  tarball/share/bash-completion/completions/outrigger)
[ "$offered" = doctor ] || fail "bash completes \"doc\" as \"$offered\""

# Every link in the manual must lead to a file of the package, and to a heading that the file has.
while IFS= read -r page; do
  while IFS='#' read -r file heading; do
    target=$(dirname "$page")/${file:-$(basename "$page")}
    [ -e "$target" ] || fail "$page links to $file, which the package lacks"
    [ -z "$heading" ] || sed -nE 's/^#+ //p' "$target" | tr 'A-Z ' 'a-z-' | tr -cd 'a-z0-9_\n-' | grep -x -- "$heading" >/dev/null ||
      fail "$page links to $file#$heading, and there is no such heading"
  done < <(grep -oE '\]\([^) ]+\)' "$page" | sed -E 's/^..//; s/.$//' | grep -v '://')
done < <(find deb/usr/share/doc -name '*.md')

diff -r deb/usr/share/outrigger tarball/share/outrigger || fail "the packages have different sources"
cmp "$here/../../rust/rpc/cuzk/proving.proto" tarball/share/outrigger/proving.proto || fail "the .proto is not shipped"
if has go; then
  for copy in by-package by-checkout; do
    cp -r "$here/../curio/patcher/testdata/curio" "$copy"
  done
  tarball/share/outrigger/contrib/curio/apply.sh by-package >/dev/null
  "$here/../curio/apply.sh" by-checkout >/dev/null
  diff -r by-package by-checkout || fail "the package's patch is not the checkout's"
fi

if has perl; then
  # shellcheck disable=SC2016 # It is Perl.
  perl -e 'do $ARGV[0]; %rules = %{$nrconf{override_rc}}; exit !grep { "outrigger.service" =~ $_ && !$rules{$_} } keys %rules' \
    ./deb/etc/needrestart/conf.d/outrigger.conf || fail "needrestart would restart the daemon"
fi
if grep -E '^Exec' deb/usr/lib/systemd/system/*.service | grep -vE '=[-+]*(outrigger|sh) '; then
  fail "the service runs a program that the package does not bring"
fi
if has systemd-analyze; then
  # systemd looks for a bare name only in the system's own folders.
  sed -i -E "s|^(Exec[A-Za-z]*=[-+]*)outrigger|\1$scratch/deb/usr/bin/outrigger|" deb/usr/lib/systemd/system/*.service
  complaints=$(systemd-analyze verify --man=no deb/usr/lib/systemd/system/* 2>&1) || fail "$complaints"
  [[ $complaints != *outrigger* ]] || fail "$complaints"
fi
if has systemd-tmpfiles; then
  mkdir -p aged/var/tmp/filecoin-proof-parameters aged/usr/lib/tmpfiles.d
  touch aged/var/tmp/{other,filecoin-proof-parameters/old.params}
  cp deb/usr/lib/tmpfiles.d/* aged/usr/lib/tmpfiles.d
  echo 'd /var/tmp - - - 0' >aged/usr/lib/tmpfiles.d/tmp.conf
  systemd-tmpfiles --root="$scratch/aged" --clean
  [ "$(find aged/var/tmp -type f -printf %f)" = old.params ] || fail "systemd would delete the parameters, or nothing"
fi
if has promtool; then
  promtool check rules tarball/share/doc/outrigger/contrib/monitoring/alerts.yml >/dev/null
  promtool test rules "$here/../monitoring/alerts-test.yml" >/dev/null
fi
echo "contrib/package: ok"
