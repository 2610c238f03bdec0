"""The cluster's commands and flags, on a server that is not one."""

from tests.support.server import run_trunkline


def test_status_lists_its_stores(server):
    text = server.run("cluster", "status").stdout
    assert "single server" in text and text.count("available") == 4


def test_a_folder_with_a_namespace_is_not_taken_for_a_node(tmp_path):
    tmp_path.chmod(0o700)
    (tmp_path / "catalogue.db").touch()
    done = run_trunkline("serve", "--data", tmp_path, "--port", 0, "--store", "postgresql:///bus")
    assert done.returncode == 1 and "holds a namespace of its own" in done.stderr
