#!/bin/sh
# Azurite, Microsoft's emulator of Blob and Queue Storage. Later versions need Node 22.
set -eu
version=3.35.0
folder="${XDG_CACHE_HOME:-$HOME/.cache}/trunkline/azurite"

command -v npm >/dev/null || "$(dirname "$0")/../apt-install" nodejs npm
[ "$(cat "$folder/installed" 2>/dev/null)" = "$version" ] && exit 0
mkdir -p "$folder"
npm install --prefix "$folder" --ignore-scripts --no-audit --no-fund --loglevel=error "azurite@$version"
echo "$version" >"$folder/installed"
