"""Builds deploy/Dockerfile and runs the results, with buildah and no container engine.

A container is a chroot in a network of its own. As with Docker, its ports are published under
other numbers, and what comes through them does not come from its loopback address.
"""

import ctypes
import json
import os
import select
import shutil
import signal
import socket
import socketserver
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

from tests.support.host import cache_folder
from tests.support.waiting import DEADLINE_S, wait_until

ROOT = Path(__file__).parents[3]
ADDRESS = "192.0.2.2"  # every container's, each in a network that has no way out
_CLONE_NEWNET = 0x40000000


class Buildah:
    def __init__(self, folder):
        self.folder = folder
        self.command = ["buildah", "--root", folder / "root", "--runroot", folder / "run"]

    def __call__(self, *arguments):
        done = subprocess.run([*self.command, *arguments], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    def build_both(self, wheel):
        root = cache_folder("images") / "root"
        assert root.exists(), "Run .ci/install/images.sh."
        base = self("from", "scratch")
        self("add", "--quiet", base, root, "/")
        self("config", "--env", "PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", base)
        self("commit", "--quiet", "--rm", "--format=docker", base, "localhost/base")

        context = self.folder / "context"
        for name in ("src", "deploy"):
            shutil.copytree(ROOT / name, context / name)
        for name in ("pyproject.toml", "setup.py", "README.md", "requirements-dev.txt"):
            shutil.copy(ROOT / name, context)
        (context / "dist").mkdir()
        shutil.copy(wheel, context / "dist")

        build = ["build", "--isolation=chroot", "--format=docker", "--layers", "--pull-never"]
        build += ["--file", context / "deploy/Dockerfile"]
        build += ["--ignorefile", context / "deploy/Dockerfile.dockerignore"]
        build += ["--volume=/etc/ssl/certs:/etc/ssl/certs:ro"]  # pip trusts what this machine does
        build += [f"--build-arg={name}_IMAGE=localhost/base" for name in ("BUILD", "BASE")]
        build += [f"--build-arg=PACKAGE=dist/{Path(wheel).name}"]
        self(*build, "--tag=trunkline", context)
        self(*build, "--tag=trunkline-emulator", "--target=emulator", context)

    def settings(self, image):
        return json.loads(self("inspect", "--type=image", image))["Docker"]["config"]


class Container:
    """Runs an image's own entry point, as its own user. `copies` and `mounts` map to its paths."""

    def __init__(self, buildah, image, *arguments, variables=None, copies=None, mounts=None):
        self._buildah = buildah
        self._settings = buildah.settings(image)
        self._arguments = arguments
        self._name = buildah("from", "--pull-never", image)
        for source, target in (copies or {}).items():
            buildah("copy", "--quiet", "--chmod=644", self._name, source, target)
        self._options = [f"--env={name}={value}" for name, value in (variables or {}).items()]
        self._options += [f"--volume={pair[0]}:{pair[1]}" for pair in (mounts or {}).items()]
        self._log = buildah.folder / f"{self._name}.log"

    def __enter__(self):
        with ExitStack() as exits:
            exits.callback(self._buildah, "rm", self._name)
            # A network belongs to a thread, and to the sockets and processes that it makes.
            self._inside = exits.enter_context(ThreadPoolExecutor(1, initializer=_new_network))
            self.start()
            exits.callback(self.stop)
            self._exits = exits.pop_all()
        return self

    def __exit__(self, *_):
        self._exits.close()

    def start(self):
        with self._log.open("w") as log:
            command = self._run(*self._settings["Entrypoint"], *self._arguments)
            self._process = self._inside.submit(
                subprocess.Popen, command, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            ).result()

    def log(self):
        return self._log.read_text()

    def wait_for(self, condition):
        def is_met():
            assert self._process.poll() is None, self.log()
            return condition()

        return wait_until(is_met, interval_s=0.1)

    def wait(self):
        return self._process.wait(DEADLINE_S)

    def stop(self):
        """As `docker stop` does. Returns the exit status."""
        if self._process.poll() is None:
            os.kill(_youngest_descendant(self._process.pid), signal.SIGTERM)
        return self.wait()

    def execute(self, *command):
        return self._inside.submit(
            subprocess.run,
            self._run(*command),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=DEADLINE_S,
        ).result()

    def is_healthy(self):
        kind, *command = self._settings["Healthcheck"]["Test"]
        assert kind == "CMD"
        return self.execute(*command).returncode == 0

    def publish(self, port):
        """A port on this machine's loopback that leads to the container's."""
        inside = self._inside

        class Forward(socketserver.BaseRequestHandler):
            def handle(self):
                with suppress(OSError), inside.submit(socket.socket).result() as far:
                    far.connect((ADDRESS, port))
                    _carry(self.request, far)

        server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Forward)
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        self._exits.callback(server.server_close)
        self._exits.callback(server.shutdown)
        return server.server_address[1]

    def _run(self, *command):
        run = ["run", "--isolation=chroot", *self._options, self._name, "--"]
        return [*self._buildah.command, *run, *command]


def _new_network():
    if ctypes.CDLL(None, use_errno=True).unshare(_CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "A network of its own needs root")
    script = f"link set lo up\naddress add {ADDRESS}/32 dev lo\n"
    subprocess.run(["ip", "-batch", "-"], input=script, text=True, check=True)


def _youngest_descendant(pid):
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(child) for each in lists for child in each.read_text().split()]
    return _youngest_descendant(children[0]) if children else pid


def _carry(one, other):
    while True:
        for source in select.select([one, other], [], [])[0]:
            if not (data := source.recv(65536)):
                return
            (other if source is one else one).sendall(data)
