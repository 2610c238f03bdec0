"""`send --file` and `receive --file` through a store."""

import base64
import contextlib
import os
import pty
import subprocess

import pytest
from azure.servicebus import ServiceBusMessage, ServiceBusSubQueue

from benchmarks.workloads.claims import measure
from tests.claims.support import KEY, LARGE, key_of, peek
from trunkline.client import ClaimCheck


@pytest.fixture
def run(server, folder, tmp_path):
    (tmp_path / "scan").write_bytes(LARGE)

    def command(*args, env=(), **options):
        env = {"TRUNKLINE_CLAIM_STORE": folder.url, **dict(env)}
        return server.run(*args, env=env, cwd=tmp_path, **options)

    return command


def test_the_commands_and_the_library_read_each_other(run, client, queue, folder, tmp_path):
    keys = {"TRUNKLINE_CLAIM_ENCRYPTION_KEYS": base64.b64encode(KEY).decode()}
    sent = run("send", queue, "--file", "scan", "--count", 3, "-p", "till:=7", env=keys)
    assert (sent.returncode, sent.stderr) == (0, "")
    with ClaimCheck(folder, encryption_keys=KEY).receiver(
        client.get_queue_receiver(queue)
    ) as inbox:
        inbox.complete_message(message := next(inbox))
    assert (message.payload.read(), message.application_properties) == (LARGE, {b"till": 7})
    assert run("receive", queue, "--body", env=keys, text=False).stdout == LARGE
    (tmp_path / "inbox").mkdir()
    run("receive", queue, "--file", "inbox", env=keys, check=True)
    assert [file.read_bytes() for file in (tmp_path / "inbox").iterdir()] == [LARGE]
    assert peek(client, queue) == []


def test_a_terminal_shows_progress(run, queue, tmp_path):
    for arguments in (("send", queue, "--file", "scan"), ("receive", queue, "--file", "copy")):
        screen, terminal = pty.openpty()
        streams = {"capture_output": False, "stdout": subprocess.DEVNULL, "stderr": terminal}
        run(*arguments, env={"TERM": "xterm"}, check=True, **streams)
        os.close(terminal)
        shown = b""
        with contextlib.suppress(OSError), open(screen, "rb", buffering=0) as reader:
            while chunk := reader.read(4096):
                shown += chunk
        assert b"1.5/1.5 MB" in shown
    assert (tmp_path / "copy").read_bytes() == LARGE


def test_no_failure_loses_the_message_or_leaves_a_file(run, client, queue, folder, tmp_path):
    body = ClaimCheck(folder).check_in(LARGE)
    with client.get_queue_sender(queue) as sender:
        sender.send_messages(ServiceBusMessage(body))

    def failure(file, store):
        done = run("receive", queue, "--file", file, env={"TRUNKLINE_CLAIM_STORE": store})
        assert (done.returncode, (tmp_path / "copy").exists()) == (1, False)
        return done.stderr

    assert "scan exists" in failure("scan", folder.url)
    assert "name its store" in failure("copy", "")
    away = folder.root.rename(tmp_path / "away")
    assert "stays in its queue" in failure("copy", folder.url)
    away.rename(folder.root)
    assert [message.delivery_count for message in peek(client, queue)] == [0]
    folder.put(key_of(body), [LARGE[::-1]])
    assert "was dead-lettered. PayloadAltered" in failure("copy", folder.url)
    assert len(peek(client, queue, sub_queue=ServiceBusSubQueue.DEAD_LETTER)) == 1


def test_a_file_is_never_held_in_memory(tmp_path):
    """The benchmark does the same with 2 GiB."""
    figures = measure(tmp_path, size_mb=112)
    assert max(peak_mb for _, peak_mb in figures.values()) < 150
