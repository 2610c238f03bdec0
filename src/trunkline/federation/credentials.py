"""Token credentials, through azure-identity."""

import asyncio
from functools import cached_property
from importlib.util import find_spec
from typing import Any, Literal

from pydantic import model_validator

from trunkline.federation.settings import Settings

_CLASSES = {
    "default": "DefaultAzureCredential",
    "managed-identity": "ManagedIdentityCredential",
    "workload-identity": "WorkloadIdentityCredential",
    "environment": "EnvironmentCredential",
    "cli": "AzureCliCredential",
}


class Credential(Settings):
    """`credential = "managed-identity"`, or a table that adds a `client_id`.

    It has the methods of an asynchronous Azure credential, so the SDKs take it as it is.
    """

    kind: Literal["default", "managed-identity", "workload-identity", "environment", "cli"]
    client_id: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        if not find_spec("azure") or not find_spec("azure.identity"):
            raise ValueError("needs azure-identity: `pip install 'trunkline[azure]'`")
        return {"kind": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _check_client_id(self) -> "Credential":
        if self.client_id and not self.kind.endswith("-identity"):
            raise ValueError("client_id goes with managed-identity or workload-identity")
        return self

    @cached_property
    def blocking(self) -> Any:
        """The azure-identity credential itself."""
        from azure import identity

        options = {"client_id": self.client_id} if self.client_id else {}
        return getattr(identity, _CLASSES[self.kind])(**options)

    async def get_token(self, *scopes: str, **options: Any) -> Any:
        return await asyncio.to_thread(self.blocking.get_token, *scopes, **options)

    async def close(self) -> None:
        """Nothing to do: one credential outlives the clients that use it."""
