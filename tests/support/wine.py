r"""Windows' Python under Wine, in a network namespace that has loopback alone.

It needs root, and what `.ci/install/wine.sh` installs. The folder that it is given is `Z:\work`.
"""

import os
import subprocess
from pathlib import Path

from tests.support.server import Process

ROOT = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "trunkline/wine/root")
TIMEOUT_S = 300

# The mounts end with the namespace, which lasts until this script's input ends.
_HOLD = """
ip link set lo up
mkdir -p work && mount --bind "$0" work
mount -t tmpfs tmpfs tmp && mount -t proc proc proc && mount --rbind /dev dev
echo ready && exec cat
"""
_VARIABLES = {
    "PATH": "/usr/bin",
    "HOME": "/root",
    "LANG": "C.UTF-8",
    "XDG_RUNTIME_DIR": "/tmp",
    "WINEPREFIX": "/prefix",
    "WINEDEBUG": "-all",
    "WINEDLLOVERRIDES": "mscoree,mshtml,winemenubuilder.exe=",  # or it would offer to fetch them
    "PYTHONPATH": r"Z:\work\site",
}


class Wine:
    def __init__(self, folder):
        self.folder = folder

    def __enter__(self):
        assert ROOT.is_dir(), "Run .ci/install/wine.sh."
        self._holder = subprocess.Popen(
            ["unshare", "--net", "--mount", "sh", "-ec", _HOLD, self.folder],
            cwd=ROOT,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        try:
            assert self._holder.stdout.readline() == b"ready\n"
            (ROOT / "prefix").mkdir(exist_ok=True)
            # Wine's services would keep the output of whichever program started them.
            self._quietly("wineserver-stable", "--persistent")
            self._quietly("wine-stable", "wineboot").check_returncode()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._quietly("wineserver-stable", "--kill")  # ours: its socket is in the namespace's /tmp
        self._holder.communicate()

    def command(self, *words, **variables):
        enter = ["nsenter", "--target", str(self._holder.pid), "--net", "--mount"]
        given = [f"{name}={value}" for name, value in (_VARIABLES | variables).items()]
        return [*enter, "chroot", str(ROOT), "env", "-i", "-C", "/work", *given, *map(str, words)]

    def python_command(self, *args, **variables):
        return self.command("wine-stable", "/python/python.exe", *args, **variables)

    def python(self, *args, status=0, stdin=b"", **variables):
        """Runs it to its end, and returns all that it printed."""
        done = subprocess.run(
            self.python_command(*args, **variables),
            input=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=TIMEOUT_S,
        )
        assert done.returncode == status, done.stdout.decode(errors="replace")
        return done.stdout.decode()

    def _quietly(self, *words):
        nowhere = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL)
        return subprocess.run(self.command(*words), timeout=TIMEOUT_S, **nowhere)


class WineProcess(Process):
    """A `trunkline` command that runs until it is stopped. SIGINT reaches it as Ctrl-C."""

    def __init__(self, wine, name, args, ready, **variables):
        super().__init__(wine.folder / f"{name}.log", {})
        self.program = wine.python_command("-m", "trunkline", **variables)
        self._args, self._ready = args, ready

    def __exit__(self, *_):
        self.kill()
        print(self.log())

    def start(self):
        self.log_file.write_bytes(b"")
        self._launch(self._args, lambda: self._ready in self.log())
        return self
