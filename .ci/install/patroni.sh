#!/bin/sh
# Installs Patroni and etcd, and what gives each site a network of its own and cuts it.
# Debian 12's own Patroni is too old: see docs/howto/run-a-cluster-over-two-sites.md.
set -eu

version=4.1.5
home="${XDG_CACHE_HOME:-$HOME/.cache}/trunkline/patroni"

"$(dirname "$0")/../apt-install" etcd-client etcd-server iproute2 nftables openssl python3-venv util-linux
[ "$(cat "$home/version" 2>/dev/null)" = "$version" ] && exit 0

# On the system's Python, which the user postgres can run.
/usr/bin/python3 -m venv --clear "$home"
"$home/bin/pip" install --quiet --disable-pip-version-check "patroni[etcd3,psycopg2-binary]==$version"
echo "$version" >"$home/version"
