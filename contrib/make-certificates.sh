#!/usr/bin/env bash
# Makes the folders for mutual TLS, with openssl: FOLDER/daemon and FOLDER/client, good for ten years.
# Usage: make-certificates.sh FOLDER HOST...   The hosts are the names or IP addresses that callers dial.
set -euo pipefail
umask 077

fail() {
  echo "make-certificates.sh: $1" >&2
  exit 1
}

[ $# -ge 2 ] || fail "usage: make-certificates.sh FOLDER HOST..."
command -v openssl >/dev/null || fail "it needs openssl"
folder=$1
shift
names=
for host in "$@"; do
  if [[ $host =~ ^[0-9.]+$ || $host =~ ^[0-9a-fA-F.]*:[0-9a-fA-F.]*:[0-9a-fA-F:.]*$ ]]; then
    names+=,IP:$host
  elif [[ $host =~ ^[A-Za-z0-9._-]+$ ]]; then
    names+=,DNS:$host
  else
    fail "\"$host\" is neither a host's name nor an IP address; leave out the port"
  fi
done
[[ ! -e $folder/daemon && ! -e $folder/client ]] || fail "$folder has certificates already"

# The authority's key is thrown away, so nobody can ever sign another certificate.
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
issue() {
  local name=$1 complaint
  shift
  mkdir "$work/$name"
  complaint=$(openssl req -config /dev/null -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 3650 \
    -subj "/CN=outrigger $name" -keyout "$work/$name/key.pem" -out "$work/$name/cert.pem" "$@" 2>&1) || fail "$complaint"
  cp "$work/authority/cert.pem" "$work/$name/ca.pem"
}
signed=(-CA "$work/authority/cert.pem" -CAkey "$work/authority/key.pem" -addext "basicConstraints=critical,CA:false")
issue authority -addext "basicConstraints=critical,CA:true" -addext keyUsage=keyCertSign
issue daemon "${signed[@]}" -addext extendedKeyUsage=serverAuth -addext "subjectAltName=${names#,}"
issue client "${signed[@]}" -addext extendedKeyUsage=clientAuth
# The daemon's user must be able to pass through this folder.
(umask 022 && mkdir -p "$folder")
mv "$work/daemon" "$work/client" "$folder/"
echo "$folder/daemon is for daemon.tls, and $folder/client for its callers"
