"""Replication tasks between namespaces and other systems. These names are for users' functions."""

from trunkline.federation.errors import Rejected, TryAgain
from trunkline.federation.message import Message

__all__ = ["Message", "Rejected", "TryAgain"]
