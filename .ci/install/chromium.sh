#!/bin/sh
# Installs the distribution's Chromium, which Playwright drives in the console's tests.
set -eu

command -v chromium >/dev/null || "$(dirname "$0")/../apt-install" chromium
