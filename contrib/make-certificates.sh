#!/usr/bin/env bash
# Makes the folders for mutual TLS, with openssl. Each is good for ten years.
#
#   make-certificates.sh FOLDER [HOST...]                 FOLDER/authority, FOLDER/daemon and FOLDER/client
#   make-certificates.sh FOLDER --daemon NAME [HOST...]   FOLDER/NAME, for one more daemon
#   make-certificates.sh FOLDER --client NAME             FOLDER/NAME, for one more caller
#
# A daemon's certificate has the name "outrigger", and the hosts: the names or IP addresses that callers dial.
set -euo pipefail
umask 077

fail() {
  echo "make-certificates.sh: $1" >&2
  exit 1
}

[[ $# -ge 1 && $1 != -* ]] || fail "usage: make-certificates.sh FOLDER [--daemon NAME | --client NAME] [HOST...]"
command -v openssl >/dev/null || fail "it needs openssl"
folder=$1 side='' added=''
shift
if [[ ${1:-} == --daemon || ${1:-} == --client ]]; then
  side=${1#--} added=${2:-}
  [[ $added =~ ^[A-Za-z0-9][A-Za-z0-9._-]*$ ]] || fail "$1 needs a name of letters, digits, dots and dashes"
  [[ -r $folder/authority/key.pem ]] || fail "cannot read $folder/authority/key.pem, which signs a new certificate"
  [[ ! -e $folder/$added ]] || fail "$folder/$added is there already"
  shift 2
else
  [[ ! -e $folder/authority && ! -e $folder/daemon && ! -e $folder/client ]] ||
    fail "$folder has certificates already; --daemon or --client adds one"
fi
names=DNS:outrigger
for host in "$@"; do
  if [[ $host =~ ^[0-9.]+$ || $host =~ ^[0-9a-fA-F.]*:[0-9a-fA-F.]*:[0-9a-fA-F:.]*$ ]]; then
    names+=,IP:$host
  elif [[ $host =~ ^[A-Za-z0-9_][A-Za-z0-9._-]*$ ]]; then
    names+=,DNS:$host
  else
    fail "\"$host\" is neither a host's name nor an IP address; leave out the port"
  fi
done

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
issue() {
  local name=$1 complaint
  shift
  mkdir "$work/$name"
  complaint=$(openssl req -config /dev/null -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 3650 \
    -subj "/CN=outrigger $name" -keyout "$work/$name/key.pem" -out "$work/$name/cert.pem" "$@" 2>&1) || fail "$complaint"
}
sign() {
  local name=$1
  shift
  issue "$name" -CA "$authority/cert.pem" -CAkey "$authority/key.pem" -addext "basicConstraints=critical,CA:false" "$@"
  cp "$authority/cert.pem" "$work/$name/ca.pem"
}
daemon() { sign "$1" -addext extendedKeyUsage=serverAuth -addext "subjectAltName=$names"; }
client() { sign "$1" -addext extendedKeyUsage=clientAuth; }

if [[ $side ]]; then
  authority=$folder/authority
  if [[ $side == daemon ]]; then daemon "$added"; else client "$added"; fi
  news="$folder/$added is for the new $side"
else
  authority=$work/authority
  issue authority -addext "basicConstraints=critical,CA:true" -addext keyUsage=keyCertSign
  daemon daemon
  client client
  news="$folder/daemon is for daemon.tls, and $folder/client for its callers. Keep $folder/authority secret: it signs further ones"
fi
# The daemon's user must be able to pass through this folder.
(umask 022 && mkdir -p "$folder")
mv "$work"/* "$folder/"
echo "$news"
