import os
import subprocess
import sys

import pytest

from trunkline.payloads import PayloadMissing, StoreUnavailable, open_store


def test_the_file_is_synced_before_it_is_named_and_its_folders_after(tmp_path, monkeypatch):
    store = open_store(tmp_path)
    store.create()
    target, synced, fsync = tmp_path / "a/b/key", [], os.fsync

    def record(descriptor):
        synced.append((os.fstat(descriptor).st_ino, target.exists()))
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", record)
    store.put("a/b/key", [b"x"])
    folders = [(path.stat().st_ino, True) for path in target.parents[:3]]
    assert synced == [(target.stat().st_ino, False), *folders]


def test_an_absent_mount_is_an_outage(tmp_path):
    store = open_store(tmp_path / "mount")
    store.put("key", [b"x"])
    store.root.rename(tmp_path / "away")
    for _ in ("no folder", "an empty mount point"):
        for use in (store.read, lambda key: list(store.list(key)), lambda key: store.put(key, [])):
            with pytest.raises(StoreUnavailable):
                use("key")
        store.root.mkdir(exist_ok=True)


def test_an_emptied_store_still_says_missing(tmp_path):
    store = open_store(tmp_path)
    store.put("a/key", [b"x"])
    store.delete("a/key")
    assert not (tmp_path / "a").exists()
    for key in ("a/key", "x" * 5000):
        with pytest.raises(PayloadMissing):
            store.read(key)


def test_a_link_does_not_lead_outside(tmp_path):
    (tmp_path / "private").write_text("x")
    store = open_store(tmp_path / "store")
    store.create()
    (store.root / "link").symlink_to(tmp_path)
    assert store.key_at(store.url_of("link/private")) is None
    with pytest.raises(PayloadMissing, match="leads out"):
        store.read("link/private")


def test_a_path_and_its_url_are_the_same_store(tmp_path):
    url = open_store(tmp_path / "my payloads").url
    assert open_store(url + "/").root == tmp_path / "my payloads"


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("s3://user:hush@bucket", "credentials"),
        ("https://account.blob.core.windows.net/container?sig=hush", "credentials"),
        ("file://relative/path", "names a host"),
        ("ftp://host/path", "is not a store"),
        ("", "empty"),
    ],
)
def test_a_bad_location_is_explained(url, cause):
    with pytest.raises(ValueError, match=cause) as raised:
        open_store(url)
    assert "hush" not in str(raised.value)


def test_a_folder_does_not_load_obstore():
    code = "import sys, trunkline.payloads as p; p.open_store('x'); exit('obstore' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
