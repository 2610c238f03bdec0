#!/bin/sh
# Installs the distribution's PostgreSQL. Tests start servers of their own from its programs.
set -eu

if ls /usr/lib/postgresql/*/bin/postgres >/dev/null 2>&1; then
    exit 0
fi

export DEBIAN_FRONTEND=noninteractive
apt-get update -qq
apt-get install -y -qq --no-install-recommends postgresql-common
# The package would otherwise create and start a server that nothing here uses.
mkdir -p /etc/postgresql-common/createcluster.d
echo "create_main_cluster = false" >/etc/postgresql-common/createcluster.d/no-main.conf
apt-get install -y -qq --no-install-recommends postgresql
