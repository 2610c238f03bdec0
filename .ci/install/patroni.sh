#!/bin/sh
# Installs Patroni and etcd, and what gives each site a network of its own and cuts it.
set -eu

"$(dirname "$0")/../apt-install" patroni python3-etcd etcd-server iproute2 nftables util-linux
