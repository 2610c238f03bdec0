from tests.operations.conftest import api, client

__all__ = ["api", "client"]
