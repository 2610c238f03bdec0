#!/bin/sh
# Installs Prometheus and promtool.
set -eu

"$(dirname "$0")/../apt-install" prometheus
