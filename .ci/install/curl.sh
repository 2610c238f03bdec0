#!/bin/sh
# Installs curl, which the manual's examples use.
set -eu

command -v curl >/dev/null || "$(dirname "$0")/../apt-install" curl
