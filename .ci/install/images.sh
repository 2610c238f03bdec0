#!/bin/sh
# Installs buildah, and makes the root that stands in for Python's image in tests/system/images.
set -eu

home="${XDG_CACHE_HOME:-$HOME/.cache}/trunkline/images"

"$(dirname "$0")/../apt-install" buildah debootstrap iproute2 util-linux
[ -e "$home/installed" ] && exit 0

rm -rf "$home"
mkdir -p "$home"
# In mounts of its own, so that none is left behind if it is interrupted.
unshare --mount debootstrap --variant=minbase --include=python3-venv,python-is-python3 \
    bookworm "$home/root" >"$home/debootstrap.log" || { tail "$home/debootstrap.log" >&2; exit 1; }
rm -rf "$home/root/var/cache/apt" "$home/root/var/lib/apt/lists" "$home/root/usr/share/doc" \
    "$home/root/usr/share/locale" "$home/root/usr/share/man"
touch "$home/installed"
