#!/bin/sh
# Installs the distribution's Firefox, which one of the console's tests drives by WebDriver BiDi.
set -eu

command -v firefox-esr >/dev/null || "$(dirname "$0")/../apt-install" firefox-esr
