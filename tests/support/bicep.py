"""Microsoft's Bicep compiler, from .ci/install/bicep.sh, in a network of its own."""

import os
from pathlib import Path

_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
PROGRAM = _CACHE / "trunkline/bicep/bin/bicep"


def path_with_bicep(folder):
    """A PATH on which `bicep` has only loopback, so that it can fetch and report nothing."""
    assert PROGRAM.exists(), "Run .ci/install/bicep.sh."
    unshare = "unshare --net" + " --map-root-user" * bool(os.geteuid())
    wrapper = Path(folder) / "bicep"
    wrapper.write_text(f'#!/bin/sh\nexec {unshare} "{PROGRAM}" "$@"\n')
    wrapper.chmod(0o755)
    return f"{folder}{os.pathsep}{os.environ['PATH']}"
