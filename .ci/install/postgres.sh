#!/bin/sh
# Installs the distribution's PostgreSQL. Tests start servers of their own from its programs.
set -eu

ls /usr/lib/postgresql/*/bin/postgres >/dev/null 2>&1 || "$(dirname "$0")/../apt-install" postgresql
