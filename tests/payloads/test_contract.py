"""What every kind of store must do alike."""

import random
import time

import pytest

from tests.support.proxy import Proxy
from tests.support.stores import CLOUDS
from trunkline.payloads import (
    CHUNK_BYTES,
    PayloadChanged,
    PayloadMissing,
    StoreUnavailable,
    open_store,
)

MEBIBYTE = random.Random(1).randbytes(1 << 20)
MULTIPART = [bytes([number]) + MEBIBYTE for number in range(11)]
on_clouds = pytest.mark.parametrize("store_arguments", CLOUDS, indirect=True)


async def streamed(chunks):
    for chunk in chunks:
        yield chunk


@pytest.mark.parametrize("chunks", [[], [b"a", b"", b"b"], MULTIPART], ids=len)
async def test_what_is_put_comes_back(store, chunks):
    store.put("sync", iter(chunks))
    await store.put_async("async", streamed(chunks))
    assert store.read("async") == b"".join(chunks)
    parts = [part async for part in store.get_async("sync")]
    assert b"".join(parts) == b"".join(chunks)
    assert all(type(part) is bytes and len(part) < 4 * CHUNK_BYTES for part in parts)


async def test_list_and_delete(store):
    for key in ("a/1", "a/b/2", "ab/3", "größe + 100%.txt"):
        store.put(key, [b"four"])
    assert {entry.key for entry in store.list("a")} == {"a/1", "a/b/2"}
    assert list(store.list("nothing")) == []
    store.delete("a/1")
    store.delete("a/1")
    await store.delete_async("ab/3")
    left = [entry async for entry in store.list_async()]
    assert {(entry.key, entry.size) for entry in left} == {("a/b/2", 4), ("größe + 100%.txt", 4)}
    assert all(abs(entry.modified_ms / 1000 - time.time()) < 600 for entry in left)
    with pytest.raises(PayloadMissing):
        store.read("a/1")


@pytest.mark.parametrize("before", [[b"little"], MULTIPART], ids=len)
async def test_a_failing_source_stores_nothing_and_is_not_blamed_on_the_store(store, before):
    def failing():
        yield from before
        raise OSError("the source broke")

    store.put("key", [b"old"])
    with pytest.raises(OSError, match="the source broke"):
        store.put("key", failing())
    with pytest.raises(OSError, match="the source broke"):
        await store.put_async("key", streamed(failing()))
    assert [entry.key for entry in store.list()] == ["key"]
    assert store.read("key") == b"old"


def test_keys_and_urls_stay_inside(store):
    for key in ("../x", "/x", "a//b", "a/./b", "", "a\\b", "a\0"):
        with pytest.raises(ValueError, match="inside the store"):
            store.put(key, [b""])
    assert store.key_at(store.url_of("a b/ü%")) == "a b/ü%"
    for tail in ("-other/x", "/../x", "/%2e%2e/x", "/a/..%2f..%2fx", "/", ""):
        assert store.key_at(store.url + tail) is None


@on_clouds
def test_a_prefix_is_a_store_of_its_own(store, store_arguments):
    url, options = store_arguments
    inner = open_store(f"{url}/some/prefix/", **options)
    inner.put("key", [b"x"])
    assert [entry.key for entry in inner.list()] == ["key"]
    assert store.read(store.key_at(inner.url_of("key"))) == b"x"


@on_clouds
def test_another_version_is_refused(store):
    store.put("key", [b"x"])
    with pytest.raises(PayloadChanged):
        list(store.get("key", e_tag="0x1"))


@on_clouds
def test_a_missing_bucket_is_an_outage_not_a_missing_payload(store_arguments):
    url, options = store_arguments
    with pytest.raises(StoreUnavailable, match=r"NoSuchBucket|ContainerNotFound"):
        open_store(url + "-absent", **options).read("key")


@on_clouds
def test_a_cut_download_is_an_outage(store, store_arguments):
    url, options = store_arguments
    store.put("key", MULTIPART * 3)
    with Proxy(int(options["endpoint"].split(":")[2].split("/")[0])) as proxy:
        routed = {"endpoint": proxy.route(options["endpoint"]), "retry_config": {"max_retries": 0}}
        distant = open_store(url, **options | routed)
        chunks = distant.get("key")
        next(chunks)
        proxy.refuse()
        with pytest.raises(StoreUnavailable):
            list(chunks)
        with pytest.raises(StoreUnavailable):
            distant.put("other", [b"x"])
        with pytest.raises(StoreUnavailable):
            list(distant.list())


@pytest.mark.servers
def test_a_refused_signature_is_not_quoted(azurite):
    url, options = azurite.new_store()
    del options["account_key"]
    store = open_store(url, **options, sas_key="sv=2020-08-04&sp=r&sr=c&sig=hush")
    with pytest.raises(StoreUnavailable) as raised:
        store.read("key")
    assert "hush" not in str(raised.value)
