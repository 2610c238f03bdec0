from tests.support.stores import azurite, s3, store, store_arguments  # noqa: F401
