#!/bin/sh
# Microsoft's Node packages for Azure Relay, for tests/relay.
set -eu
ci=$(cd "$(dirname "$0")/.." && pwd)

command -v npm >/dev/null || "$ci/apt-install" nodejs npm
cd "$ci/../tests/relay/hyco"
npm ci --ignore-scripts --no-audit --no-fund --loglevel=error
