#!/bin/sh
# Installs the distribution's Firefox, for one of the console's tests.
set -eu

command -v firefox-esr >/dev/null || "$(dirname "$0")/../apt-install" firefox-esr
