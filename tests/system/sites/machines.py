"""Machines that are namespaces, and a router between them that can drop their packets.

All this is for a process that `isolated` has started. Its own network has no way out, and its
mounts and every process below it end with it. It is the router, and where the clients are.
"""

import configparser
import os
import shlex
import subprocess
import sys
from pathlib import Path

from tests.support.host import cache_folder
from tests.support.waiting import DEADLINE_S, wait_until

_OWN_PROCESSES = ["unshare", "--mount", "--pid", "--ipc", "--fork", "--kill-child", "--mount-proc"]
_OWN_FOLDERS = ("etc", "opt", "usr/local/bin", "var/lib", "var/log")
_VARIABLES = {
    "PATH": "/usr/local/bin:/opt/trunkline/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    "LANG": "C.UTF-8",
    "PYTHONPATH": os.environ.get("PYTHONPATH", ""),
}


def isolated(command):
    return ["setpriv", "--pdeathsig", "KILL", *_OWN_PROCESSES, "--net", *command]


def shell(script, **options):
    done = subprocess.run(["sh", "-ec", script], capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{script}\n{done.stdout}{done.stderr}"
    return done.stdout


class Network:
    def __init__(self, logs):
        assert os.getpid() == 1, "This changes mounts and routes, so it runs only when isolated."
        self.logs = logs
        self.disks = logs / "disks"
        self.disks.mkdir()
        self._dropped = set()
        shell(
            f"""mount -t tmpfs -o mode=755 disks {shlex.quote(str(self.disks))}
            mount -t tmpfs run /run
            ip link set lo up
            echo 1 >/proc/sys/net/ipv4/ip_forward"""
        )

    def cut(self, one, *others):
        """Silently, in both directions."""
        self._dropped |= {(one.address, other.address) for other in others}
        self._apply()

    def unplug(self, machine):
        self._dropped.add((machine.address, "0.0.0.0/0"))
        self._apply()

    def mend(self, machine):
        self._dropped = {pair for pair in self._dropped if pair[0] != machine.address}
        self._apply()

    def _apply(self):
        pairs = [*self._dropped, *(pair[::-1] for pair in self._dropped)]
        rules = "".join(f"ip saddr {one} ip daddr {other} drop;" for one, other in pairs)
        chains = [
            f"chain {hook} {{ type filter hook {hook} priority 0; {rules} }}"
            for hook in ("prerouting", "postrouting")
        ]
        shell("nft -f -", input="\n".join(["flush ruleset", "table ip faults {", *chains, "}\n"]))


class Machine:
    """This machine's programs, with an /etc and a /var of its own."""

    def __init__(self, network, name, address):
        self.name, self.address = name, address
        self.disk = network.disks / name
        self._network = network
        self._init = None
        for folder in (*_OWN_FOLDERS, "changes", "work", "opt/trunkline/bin"):
            (self.disk / folder).mkdir(parents=True, exist_ok=True)
        router = address.rpartition(".")[0] + ".1"
        shell(
            f"""mount -t overlay -o lowerdir=/etc,upperdir=changes,workdir=work etc etc
            install -d -o etcd var/lib/etcd
            install -d -o postgres var/lib/postgresql
            cp -a {shlex.quote(str(cache_folder("patroni")))} opt/patroni
            sed -i '1c#!/opt/patroni/bin/python' opt/patroni/bin/patroni*
            ip netns add {name}
            ip link add to-{name} type veth peer name eth0 netns {name}
            ip address add {router}/24 dev to-{name}
            ip link set to-{name} up
            ip -n {name} address add {address}/24 dev eth0
            ip -n {name} link set lo up
            ip -n {name} link set eth0 up
            ip -n {name} route add default via {router}""",
            cwd=self.disk,
        )
        self._add_program("trunkline", f'exec {shlex.quote(sys.executable)} -m trunkline "$@"')
        self._add_program("systemctl", '[ "$1" != enable ] || { shift; echo "$@" >/etc/enabled; }')

    def run(self, script, folder="/"):
        """As root."""
        done = subprocess.run(
            self._inside(f"cd {shlex.quote(str(folder))}\n{script}"),
            capture_output=True,
            text=True,
            timeout=DEADLINE_S,
            env=_VARIABLES,
        )
        assert done.returncode == 0, f"{self.name}: {script}\n{done.stdout}{done.stderr}"
        return done.stdout

    def boot(self):
        """In systemd's place: runs the services that were enabled, and again whenever one ends."""
        self._network.mend(self)
        services = map(self._service, (self.disk / "etc/enabled").read_text().split())
        self._init = subprocess.Popen(
            self._inside("\n".join([*services, "wait"])),
            stdin=subprocess.DEVNULL,
            env=_VARIABLES,
        )

    def kill(self):
        """As in a power cut, nobody is told. But what it wrote is kept, synced or not."""
        self._network.unplug(self)
        self._init.kill()
        self._init.wait()
        wait_until(lambda: not shell(f"ip netns pids {self.name}"), interval_s=0.1)

    def log(self, service):
        return (self._network.logs / f"{self.name}-{service}.log").read_text()

    def _service(self, name):
        unit = configparser.ConfigParser(strict=False, interpolation=None)
        folders = (self.disk / "etc/systemd/system", Path("/lib/systemd/system"))
        unit.read(next(path for each in folders if (path := each / f"{name}.service").exists()))
        service = unit["Service"]
        variables = (
            service.get("EnvironmentFile", "/dev/null").removeprefix("-").replace("%p", name)
        )
        user = service["User"]
        command = service["ExecStart"]
        if user != "trunkline":  # the tests' Python may be in root's home
            command = f"setpriv --reuid {user} --regid {user} --init-groups {command}"
        log = shlex.quote(str(self._network.logs / f"{self.name}-{name}.log"))
        return f"""while true; do
            (set -a; [ ! -e {variables} ] || . {variables}; HOME=~{user}; exec {command}) || :
            sleep 2
        done >>{log} 2>&1 &"""

    def _inside(self, script):
        disk = shlex.quote(str(self.disk))
        mounts = [f"mount --bind {disk}/{each} /{each}" for each in _OWN_FOLDERS]
        start = [*mounts, "mount -t tmpfs run /run", "mount -t tmpfs shm /dev/shm", "cd /"]
        start.append("install -d -o postgres /run/postgresql")
        network = ["nsenter", f"--net=/run/netns/{self.name}"]
        return [*network, *_OWN_PROCESSES, "sh", "-ec", "\n".join([*start, script])]

    def _add_program(self, name, script):
        program = self.disk / "opt/trunkline/bin" / name
        program.write_text(f"#!/bin/sh\n{script}\n")
        program.chmod(0o755)
