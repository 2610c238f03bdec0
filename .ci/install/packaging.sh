#!/bin/sh
# Installs uv, actionlint, and the oldest and the newest Python that Trunkline
# supports, for tests/system/packaging. Delete the folder to get a newer Python.
set -eu

actionlint=1.7.12
home="${XDG_CACHE_HOME:-$HOME/.cache}/trunkline/packaging"

[ "$(cat "$home/version" 2>/dev/null)" = "$actionlint" ] && exit 0
if ! command -v micromamba >/dev/null; then
    echo "These come from conda-forge. Put micromamba on the PATH, and run this again." >&2
    exit 1
fi

rm -rf "$home"
micromamba create -q -y --no-pyc -p "$home/oldest" -c conda-forge python=3.11
# Alone, so that nothing holds its version back.
micromamba create -q -y --no-pyc -p "$home/newest" -c conda-forge python
micromamba create -q -y -p "$home/actionlint" -c conda-forge "actionlint=$actionlint" shellcheck
"$home/oldest/bin/python" -m pip install --quiet --disable-pip-version-check \
    --root-user-action=ignore uv
echo "$actionlint" >"$home/version"
