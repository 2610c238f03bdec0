#!/bin/sh
# Microsoft's Java SDK, Qpid JMS and the libraries that they need, for tests/system/interop.
set -eu
ci=$(cd "$(dirname "$0")/.." && pwd)
pom="$ci/../tests/system/interop/java/pom.xml"
folder="${XDG_CACHE_HOME:-$HOME/.cache}/trunkline/java-sdk"

"$ci/maven-install" "$pom" "$folder"
