#!/bin/sh
# Microsoft's Spring starter for JMS with all that it brings, and Qpid Proton for Debian's Python,
# for tests/system/interop/jms.
set -eu
ci=$(cd "$(dirname "$0")/.." && pwd)
pom="$ci/../tests/system/interop/jms/pom.xml"
folder="${XDG_CACHE_HOME:-$HOME/.cache}/trunkline/jms"

/usr/bin/python3 -c 'import proton' 2>/dev/null || "$ci/apt-install" python3-qpid-proton
"$ci/maven-install" "$pom" "$folder"
